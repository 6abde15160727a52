"""The program of the template: a new interpreter that imports libraries once, and forks workers that have them.

It never sees a user's module or data, so each worker starts as clean as a new interpreter. It needs Linux.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import sys
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from batchloom.runtime.executors import worker
from batchloom.runtime.executors.channel import receive_descriptors

PR_SET_PDEATHSIG = 1
FORK_SAFE_THREADS = {"jemalloc_bg_thd"}
"""PyArrow's allocator has this one, and prepares for forks itself."""


def main(handle: int, parent: int, *earlier: Any) -> None:
    worker.serve(*_Server(handle, parent, *earlier).run())


class _Server:
    def __init__(self, handle: int, parent: int, reports: Any = (), shunned: Any = (), wanted: Any = ()) -> None:
        self.link, self.parent = Connection(handle), parent
        self.reports: dict[int, int] = dict(reports)
        """For each worker, the descriptor on which the parent awaits its number and then its status."""
        self.shunned: list[str] = list(shunned)
        self.imported: list[str] = []
        self.handlers = {signal.SIGCHLD: self.reap, signal.SIGHUP: self.check_parent, signal.SIGTERM: self.end}
        for number, handler in self.handlers.items():  # handlers also run in the middle of a long import
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _signal_when_orphaned(signal.SIGHUP)
        self.check_parent()
        self.reap()
        self.preload(wanted)

    def run(self) -> tuple[int, int]:
        """Returns only in a new worker, with its descriptors."""
        while True:
            try:
                kind, *details = self.link.recv()
                descriptors = receive_descriptors(self.link, 5) if kind == "fork" else []
            except (EOFError, OSError):
                self.end()
            if kind == "import":
                sys.path[:], environment, names = details
                os.environ.clear()
                os.environ.update(environment)
                importlib.invalidate_caches()
                self.preload(names)
            elif (own := self.fork(dict(zip(details[0], descriptors, strict=True)))) is not None:
                return own

    def preload(self, names: list[str]) -> None:
        for place, name in enumerate(names):
            if name not in sys.modules and name.partition(".")[0] not in self.shunned:
                with contextlib.suppress(Exception):  # a worker that needs it will raise that again
                    importlib.import_module(name)
                if _threads() > 1:
                    self.shunned.append(name.partition(".")[0])
                    self.restart([*self.imported, *names[place:]])
                self.imported.append(name)

    def restart(self, wanted: list[str]) -> NoReturn:
        """A library has started a thread, which a fork would lack. Workers are left to import that one themselves."""
        signal.pthread_sigmask(signal.SIG_BLOCK, self.handlers)
        for descriptor in self.reports.values():
            os.set_inheritable(descriptor, True)
        arguments = [self.link.fileno(), self.parent, list(self.reports.items()), self.shunned, wanted[:2000]]
        os.execv(sys.executable, [*sys.orig_argv[:-1], json.dumps([sys.path, arguments])])

    def fork(self, given: dict[str | int, int]) -> tuple[int, int] | None:
        """`given` has the worker's descriptors by name, and the parent's standard streams by number."""
        sys.stdout.flush()
        gc.freeze()  # or each worker's collections would copy the libraries' pages
        template, report = os.getpid(), given.pop("report")
        signal.pthread_sigmask(signal.SIG_BLOCK, self.handlers)
        with warnings.catch_warnings(action="ignore"):  # about FORK_SAFE_THREADS
            pid = os.fork()
        if pid:
            self.reports[pid] = report
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            for descriptor in given.values():
                os.close(descriptor)
            return None
        os.setsid()
        for number in self.handlers:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _signal_when_orphaned(signal.SIGKILL)
        if os.getppid() != template or not _tell(report, os.getpid()):
            os._exit(0)
        self.link.close()
        for stream in given.keys() & {1, 2}:
            os.dup2(given[stream], int(stream))
        own = given.pop("link"), given.pop("memory", -1)
        for descriptor in (report, *self.reports.values(), *given.values()):
            os.close(descriptor)
        return own

    def reap(self, *_: object) -> None:
        for pid in list(self.reports):
            with contextlib.suppress(ChildProcessError):  # this handler has interrupted itself
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    _kill_group(pid)
                    _tell(report := self.reports.pop(pid), os.waitstatus_to_exitcode(status))
                    os.close(report)

    def check_parent(self, *_: object) -> None:
        """The signal also comes when only the thread that started this process has ended."""
        if os.getppid() != self.parent:
            self.end()

    def end(self, *_: object) -> NoReturn:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for pid in self.reports:
            _kill_group(pid)
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        os._exit(0)


def _signal_when_orphaned(number: int) -> None:
    """Unlike the end of a pipe, this needs no interpreter lock, and no fork of the parent can put it off."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def _kill_group(pid: int) -> None:
    """End the processes that a worker's code has started."""
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _tell(report: int, number: int) -> bool:
    try:
        os.write(report, number.to_bytes(4, signed=True))
    except OSError:
        return False
    return True


def _threads() -> int:
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(path.read_text().strip())
    return sum(name not in FORK_SAFE_THREADS for name in names)
