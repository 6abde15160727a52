"""Claims that hold for every dataset."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from itertools import chain, islice
from pathlib import Path
from unittest import SkipTest

import numpy as np

import batchloom as bl

ROOT = Path(__file__).resolve().parents[1]


def plain(value):
    """Nested lists and dicts of Python values."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if hasattr(value, "tolist"):
        return plain(value.tolist()) if getattr(value, "dtype", None) == np.object_ else value.tolist()
    return list(map(plain, value)) if isinstance(value, list | bl.Dataset | bl.DataLoader) else value


def exact(value):
    """What is equal only for the same structure, types, dtypes, shapes and bytes."""
    if isinstance(value, Mapping):
        return type(value).__name__, [(key, exact(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(exact, value))
    if dataclasses.is_dataclass(value):
        return type(value).__name__, exact(vars(value))
    if hasattr(value, "__array__"):
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        content = exact(array.ravel().tolist()) if array.dtype.hasobject else array.tobytes()
        return type(value).__name__, array.dtype.str, array.shape, content
    return type(value).__name__, repr(value)


def through_json(state):
    return json.loads(json.dumps(state))


def run_ranks(dataset, world, state=None, steps=None, **options):
    """The global sequence of batches, and the state of the last rank."""
    loaders = [bl.DataLoader(dataset, shard=(rank, world), **options) for rank in range(world)]
    for loader in loaders if state is not None else ():
        loader.load_state_dict(through_json(state))
    by_rank = [list(islice(loader, steps)) for loader in loaders]
    return list(chain.from_iterable(zip(*by_rank, strict=True))), loaders[-1].state_dict()


def assert_runs_anywhere(batches, rows):
    """Workers, resuming and ranks change nothing. `rows(batch)` lists what identifies each row."""
    loader = bl.DataLoader(batches, seed=1)
    states, expected = [loader.state_dict()], []
    for batch in loader:
        expected.append(batch)
        states.append(loader.state_dict())
    assert len(expected) > 3
    for worker_type in ("thread", "process"):
        with bl.DataLoader(batches, seed=1, num_workers=2, worker_type=worker_type) as workers:
            assert exact(list(workers)) == exact(expected)
            workers.load_state_dict(through_json(states[2]))
            assert exact(list(workers)) == exact(expected[2:])
    for step in {0, 1, len(expected) // 2, len(expected) - 1, len(expected)}:
        resumed = bl.DataLoader(batches)
        resumed.load_state_dict(through_json(states[step]))
        assert exact(list(resumed)) == exact(expected[step:])
    head, state = run_ranks(batches, 2, steps=1, seed=1)
    tail, _ = run_ranks(batches, 3, state, seed=1)
    assert [row for batch in head + tail for row in rows(batch)] == [row for batch in expected for row in rows(batch)]


def python(program, *arguments, unshare=None, **options):
    """Starts `program` in a new interpreter with its output piped, and in the namespace that `unshare` names."""
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    if unshare is not None:
        prefix = ["unshare", unshare, *(["--map-root-user"] if os.geteuid() else [])]
        if not shutil.which("unshare") or subprocess.call([*prefix, "true"]):
            raise SkipTest("this system makes no namespaces")  # the benchmarks import this, and have no pytest
        command = [*prefix, *command]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, **options)


def output_of(program, *arguments, **options):
    with python(program, *arguments, **options) as process:
        output = process.communicate()[0]
    assert process.returncode == 0
    return output.strip()


def eventually(claim, seconds=20):
    deadline = time.monotonic() + seconds
    while not claim():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def message(caught):
    """The text of an error that pytest has caught, with its notes."""
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
