"""Finds the workloads and measurements: every module of those two packages may list some in `CASES`."""

import functools
import importlib
import pkgutil

from benchmarks import measurements, workloads


@functools.cache
def cases():
    found = {}
    for package in workloads, measurements:
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for case in getattr(importlib.import_module(module.name), "CASES", ()):
                if found.setdefault(case.name, case) is not case:
                    raise ValueError(f"{module.name} reuses the name {case.name!r}")
    return found
