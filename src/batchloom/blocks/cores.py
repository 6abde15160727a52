"""How many threads the library's own decoding and reading may use."""

import os

VARIABLE = "BATCHLOOM_THREADS"


def available_cores() -> int:
    if VARIABLE in os.environ:
        return max(1, int(os.environ[VARIABLE]))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
