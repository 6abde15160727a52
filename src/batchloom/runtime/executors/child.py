"""Starting and stopping one worker process.

It is a new interpreter: nothing is forked from a parent with threads, and `__main__` is not imported.
"""

import contextlib
import json
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
from typing import Any

from batchloom.blocks import threads
from batchloom.runtime.executors import shared_memory
from batchloom.runtime.executors.channel import MAPPING_BYTES, Channel

PROGRAM = (
    "import json, sys; sys.path[:], handles = json.loads(sys.argv[1]); "
    "from batchloom.runtime.executors.worker import main; main(*handles)"
)
NUMBER = "BATCHLOOM_WORKER"
"""The variable that tells a worker its number. A replacement takes that of the worker it replaces."""
THREAD_POOLS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    threads.VARIABLE,
)
# By default glibc gives a batch's worth of freed samples back to the system, and faults them in again for the next.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}


class Child:
    def __init__(self, number: int) -> None:
        self.number = number
        ours, theirs = multiprocessing.Pipe()
        with theirs, contextlib.ExitStack() as cleanup:
            memory, mapping = None, -1
            if shared_memory.AVAILABLE:
                with contextlib.suppress(OSError):
                    descriptor = shared_memory.anonymous_file()
                    cleanup.callback(os.close, descriptor)
                    os.ftruncate(descriptor, MAPPING_BYTES)
                    memory, mapping = mmap.mmap(descriptor, 0), descriptor
            self.process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, json.dumps([search_path(), [theirs.fileno(), mapping]])],
                stdin=subprocess.PIPE,
                env={**ALLOCATOR, **os.environ, **dict.fromkeys(THREAD_POOLS, "1"), NUMBER: str(number)},
                **_inheriting([handle for handle in (theirs.fileno(), mapping) if handle >= 0]),
            )
        self.channel = Channel(ours, memory, half=0)

    def stop(self) -> str:
        """End the process if it has not ended, and say how it did."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self.channel.connection.closed:  # it hung up, so it is on its way out, with a status of its own
                self.process.wait(1)
        self.process.kill()
        status = self.process.wait()
        self.channel.connection.close()
        self.channel.release()
        if self.process.stdin is not None:
            self.process.stdin.close()
        if status >= 0:
            return f"exit status {status}"
        hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
        return f"killed by signal {-status}, {signal.strsignal(-status)}{hint}"


def search_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]


def _inheriting(handles: list[int]) -> dict[str, Any]:
    """Options that pass `handles` on, and keep the terminal's Ctrl-C for the parent alone."""
    if sys.platform != "win32":
        return {"pass_fds": handles, "start_new_session": True}
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
    return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
