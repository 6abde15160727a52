"""Keeps the latest records of each case, so that a partial run replaces only its own rows."""

import json

from benchmarks.harness.environments import WORK


def _path(name, quick):
    return WORK / ("results-quick" if quick else "results") / f"{name}.json"


def load(name, quick):
    path = _path(name, quick)
    return json.loads(path.read_text()) if path.exists() else {}


def save(name, quick, records):
    path = _path(name, quick)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(records, indent=1))
