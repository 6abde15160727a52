"""Starting and stopping one worker process.

It is a new interpreter or, on Linux, a fork of one: nothing is forked from the user's process, which may have
threads, and `__main__` is not imported.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from batchloom.runtime.executors.channel import Channel, channel_memory, send_descriptors
from batchloom.runtime.executors.surroundings import hash_seed, search_path, worker_environment

USE_TEMPLATE = sys.platform == "linux" and os.path.exists("/proc/self/task")
PROGRAM = (
    "import json, sys; sys.path[:], arguments = json.loads(sys.argv[1]); "
    "from batchloom.runtime.executors.{} import main; main(*arguments)"
)
# By default glibc gives a batch's worth of freed samples back to the system, and faults them in again for the next.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}
INHERITED = ("Umask", "Uid", "Gid", "Groups", "Cpus_allowed")


class Child:
    def __init__(self, libraries: Iterable[str] = ()) -> None:
        ours, theirs = multiprocessing.Pipe()
        with theirs, contextlib.ExitStack() as cleanup:
            memory, descriptor = channel_memory(cleanup)
            handles = {"link": theirs.fileno()} | ({} if memory is None else {"memory": descriptor})
            self.process = _fork(handles, libraries) if USE_TEMPLATE else _start("worker", list(handles.values()))
        self.channel = Channel(ours, memory, half=0)

    def has_imported(self, libraries: Iterable[str]) -> None:
        """Later workers then start with these."""
        if isinstance(self.process, _Fork):
            with _Template.lock, contextlib.suppress(OSError):
                self.process.template.preload(libraries)

    def stop(self) -> str:
        """End the process if it has not ended, and say how it did."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self.channel.connection.closed:  # it hung up, so it is on its way out, with a status of its own
                self.process.wait(1)
        self.process.kill()
        status = self.process.wait()
        self.channel.connection.close()
        self.channel.release()
        return cause_of(status)


def cause_of(status: int) -> str:
    """How a process with this status ended."""
    if status >= 0:
        return f"exit status {status}"
    hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return f"killed by signal {-status}, {signal.strsignal(-status)}{hint}"


def _start(module: str, handles: list[int], *arguments: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [
            sys.executable,
            *["-O"] * sys.flags.optimize,
            "-c",
            PROGRAM.format(module),
            json.dumps([search_path(), [*handles, *arguments]]),
        ],
        stdin=subprocess.DEVNULL,
        env=_first_environment(),
        **_inheriting(handles),
    )


def _first_environment() -> dict[str, str]:
    return {**ALLOCATOR, **worker_environment(), "PYTHONHASHSEED": hash_seed()}


def _inheriting(handles: list[int]) -> dict[str, Any]:
    """Options that pass `handles` on, and keep the terminal's Ctrl-C for the parent alone."""
    if sys.platform != "win32":
        return {"pass_fds": handles, "start_new_session": True}
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
    return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


class _Template:
    """The process that forks workers. It ends once it is no longer the current one and has none."""

    current: "_Template | None" = None
    lock = threading.RLock()

    def __init__(self, heritage: object) -> None:
        self.heritage, self.libraries = heritage, set[str]()
        self.link, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = _start("template", [theirs.fileno()], os.getpid())
        weakref.finalize(self, _end, self.process, os.getpid())

    def preload(self, libraries: Iterable[str]) -> None:
        if new := [name for name in libraries if name not in self.libraries]:
            self.libraries.update(new)
            self.send(("import", search_path(), _first_environment(), new))

    def send(self, message: object, descriptors: Iterable[int] = ()) -> None:
        try:
            self.link.send(message)
            if descriptors:
                send_descriptors(self.link, list(descriptors))
        except BaseException:  # it has died, or Ctrl-C has left it half a message
            self.heritage = None
            raise


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if owner == os.getpid():
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.kill()
        process.wait()


def _heritage() -> object:
    """What a new process inherits and a pass does not bring. A template that has other values is out of date."""
    status = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(INHERITED)]
    return os.getpid(), sys.executable, hash_seed(), os.nice(0), status, Path("/proc/self/limits").read_text()


def _fork(handles: dict[str, int], libraries: Iterable[str]) -> "_Fork":
    streams = {number: number for number in (1, 2) if os.path.exists(f"/proc/self/fd/{number}")}
    ours, theirs = socket.socketpair()
    with _Template.lock, theirs:
        template, heritage = _Template.current, _heritage()
        if template is None or template.heritage != heritage or template.process.poll() is not None:
            template = _Template.current = _Template(heritage)
        given: dict[Any, int] = {"report": theirs.fileno(), **handles, **streams}
        with contextlib.suppress(ConnectionError):  # it has just died, which shows as this worker's death
            template.preload(libraries)
            template.send(("fork", list(given)), given.values())
    return _Fork(template, ours)


class _Fork:
    """A worker that the template makes, with the methods of a `Popen`. Nothing waits for the template's imports."""

    def __init__(self, template: _Template, report: socket.socket) -> None:
        self.template, self.report = template, report
        self.told: list[int] = []
        """Its number once it has started, then its status."""

    def _hear(self, seconds: float | None) -> None:
        while len(self.told) < 2 and wait([self.report], seconds):
            number = self.report.recv(4)
            self.told += [int.from_bytes(number, signed=True)] if number else [-signal.SIGKILL] * 2
        if len(self.told) >= 2:
            self.report.close()

    def poll(self) -> int | None:
        self._hear(0)
        return self.told[1] if self.told[1:] else None

    def wait(self, timeout: float | None = None) -> int:
        self._hear(timeout)
        if not self.told[1:]:
            raise subprocess.TimeoutExpired("a worker", timeout or 0)
        return self.told[1]

    def kill(self) -> None:
        if self.poll() is None and not self.told:
            self.report.shutdown(socket.SHUT_RD)  # a worker that cannot give its number ends at once
            if number := self.report.recv(4):
                self.told.append(int.from_bytes(number, signed=True))
        if len(self.told) == 1:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.told[0], signal.SIGKILL)
            self._hear(1)  # the template may be deep in an import, and reaps it later
        self.told += [-signal.SIGKILL] * 2
        self.report.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Template, "lock", threading.RLock()))
