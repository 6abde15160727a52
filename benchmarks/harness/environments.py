"""The interpreters that sides run in: one virtual environment per peer, made on demand."""

import functools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "benchmarks" / ".work"
PEERS = ROOT / "benchmarks" / "peers"
OWN = "own"  # the calling interpreter, which has batchloom

CHILD_VARIABLES = {
    **os.environ,
    "DO_NOT_TRACK": "true",
    "SCARF_NO_ANALYTICS": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


@functools.cache
def interpreter(name):
    """The Python of the environment that peers/<name>.txt describes, or None if it cannot be installed."""
    if name == OWN:
        return sys.executable
    wanted = PEERS / f"{name}.txt"
    home = WORK / "envs" / name
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed = home / "installed.txt"
    if installed.exists() and installed.read_text() == wanted.read_text():
        return str(python)
    home.mkdir(parents=True, exist_ok=True)
    log = home / "install.log"
    print(f"installing {name} in {home}", file=sys.stderr)
    with log.open("w") as output:
        for command in [sys.executable, "-m", "venv", home], [python, "-m", "pip", "install", "-r", wanted]:
            if subprocess.call(command, stdout=output, stderr=output, env=CHILD_VARIABLES):
                print(f"{name} is missing: see {log}", file=sys.stderr)
                return None
    installed.write_text(wanted.read_text())
    return str(python)
