"""The command line, from launch to exit, beside a bare script that only reads the same file with PyArrow."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.environments import CHILD_VARIABLES
from benchmarks.sweep import files

COMMAND = Path(sys.executable).with_name("batchloom")
READERS = {"csv": "csv.read_csv", "jsonl": "json.read_json", "parquet": "parquet.read_table"}
HEADINGS = "Seconds", "`check`", "`inspect`", "PyArrow, reading only"


def _seconds(*command):
    times = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as indexes:
            start = time.perf_counter()
            done = subprocess.run(
                command, check=True, capture_output=True, env={**CHILD_VARIABLES, "BATCHLOOM_CACHE": indexes}
            )
            times.append(time.perf_counter() - start)
    return f"{min(times):.2f}", done.stdout


def rows(sizes):
    for suffix, reader in READERS.items():
        cells = []
        for size in sizes:
            path = files.written(suffix, size)
            script = f"import pyarrow.{reader.partition('.')[0]}; pyarrow.{reader}({path!r})"
            check, report = _seconds(COMMAND, "check", path, "--json")
            assert json.loads(report)["good"] == size
            cells.append([check, _seconds(COMMAND, "inspect", path)[0], _seconds(sys.executable, "-c", script)[0]])
        yield [suffix, *map(" / ".join, zip(*cells, strict=True))]
