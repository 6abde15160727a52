"""Starting and stopping worker processes, by the start method that torch's loader would use."""

import contextlib
import io
import linecache
import mmap
import os
import re
import sys
import threading
import weakref
from collections.abc import Iterable
from multiprocessing import reduction
from time import monotonic
from types import ModuleType
from typing import Any

import torch

from batchloom.runtime.executors.channel import Channel, channel_memory
from batchloom.runtime.executors.shipping import Pickler, loads
from batchloom.torch.worker import Job, serve

GRACE_SECONDS = 5.0
"""How long a worker may take to finish the batch in hand, as in torch."""
_ends: weakref.WeakSet[Any] = weakref.WeakSet()
"""The parent's ends of all pipes. A worker closes those that it inherits, so that others see theirs end."""


class WorkerProcess:
    def __init__(self, context: Any, job: Job, number: int, seed: int) -> None:
        self.parent = os.getpid()
        ours, theirs = context.Pipe()
        _ends.add(ours)
        with theirs, contextlib.ExitStack() as cleanup:
            memory, descriptor = channel_memory(cleanup)
            if context.get_start_method() == "fork":
                _let_reads_finish()
                arguments: tuple[Any, ...] = (memory, job)
            else:
                arguments = _Mapping(descriptor), _Shipped(job, guarded := _is_guarded())
                if not guarded:  # `multiprocessing` would run the whole script again in the worker
                    cleanup.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
                    sys.modules["__main__"] = ModuleType("__main__")
            self.process = context.Process(target=_main, args=(theirs, *arguments, number, seed), daemon=True)
            self.process.start()
        self.channel = Channel(ours, memory, half=0)


def stop(workers: Iterable[WorkerProcess], seconds: float = GRACE_SECONDS) -> None:
    """Ask them all to end, and kill those that have not after `seconds`. A fork leaves its parent's workers alone."""
    workers = [each for each in workers if each.parent == os.getpid()]
    for each in workers:
        with contextlib.suppress(OSError):
            if each.process.is_alive() and seconds:
                each.channel.send(None)
        each.channel.connection.close()
    deadline = monotonic() + seconds
    for each in workers:
        each.process.join(max(0, deadline - monotonic()))
        each.process.kill()
        each.process.join()
        each.channel.release()


def _main(connection: Any, memory: mmap.mmap | None, job: Job, number: int, seed: int) -> None:
    for end in list(_ends):
        end.close()
    serve(Channel(connection, memory, half=1), job, number, seed)


def _let_reads_finish() -> None:
    """Our threads that read files ahead may hold a lock of an import or a decoder, which a fork could never take."""
    deadline = monotonic() + GRACE_SECONDS
    for thread in threading.enumerate():
        if thread.name.startswith("batchloom-read") and thread is not threading.current_thread():
            thread.join(max(0, deadline - monotonic()))


def _is_guarded() -> bool:
    """Whether the main script can be imported without running its training."""
    source = "".join(linecache.getlines(getattr(sys.modules["__main__"], "__file__", None) or ""))
    return re.search(r"""__name__\s*[=!]=\s*["']__main__|__main__["']\s*==\s*__name__""", source) is not None


class _Mapping:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (None if self.descriptor < 0 else reduction.DupFd(self.descriptor),)


def _mapped(duplicate: Any) -> mmap.mmap | None:
    if duplicate is None:
        return None
    with open(duplicate.detach(), "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


class _Shipped:
    """A job as torch would pickle it, or else with its functions and classes by value, as a lambda needs."""

    def __init__(self, job: Job, by_name: bool) -> None:
        self.job, self.by_name = job, by_name

    def __reduce__(self) -> tuple[Any, ...]:
        if self.by_name:
            with contextlib.suppress(Exception):
                return loads, (bytes(reduction.ForkingPickler.dumps(self.job)),)
        return _unshipped, (_Sharing().dumps(self.job), torch.get_default_dtype())


def _unshipped(data: bytes, dtype: Any) -> Job:
    torch.set_default_dtype(dtype)  # the script that set it does not run here
    return loads(data)


class _Sharing(Pickler):
    """Shares what `multiprocessing` shares with a process that it is starting: tensors, pipes, locks."""

    def __init__(self) -> None:
        super().__init__()
        self.shared = reduction.ForkingPickler(io.BytesIO()).dispatch_table

    def reducer_override(self, value: Any) -> Any:
        reduce = self.shared.get(type(value))
        return super().reducer_override(value) if reduce is None else reduce(value)
