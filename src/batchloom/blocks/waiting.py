"""Waiting for a worker or a server, and saying so when that takes long."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class StallWarning(RuntimeWarning):
    """A worker has been busy with one task, or a server with one read, for a long time."""


class Patience(NamedTuple):
    stall_after: float = 30.0
    timeout: float | None = None

    def wait(self, poll: Callable[[float], T | None], awaited: Callable[[], str]) -> T:
        """The first result of `poll(seconds)` that is not None. `awaited()` says in words what it waits for."""
        start, (report, timeout) = monotonic(), self
        while (result := poll(max(0, start + min(report, timeout or report) - monotonic()))) is None:
            waited = monotonic() - start
            stall = f"waited {waited:.1f} s for {awaited()}"
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"{stall}, which is more than timeout={timeout}")
            if waited >= report:
                warnings.warn(f"{stall}. Pass timeout= to make this an error.", StallWarning, stacklevel=2)
                report *= 4
        return result

    def applied(self, call: Callable[..., T], *arguments: object) -> T:
        """`call(*arguments)`, with this as the `PATIENCE` of the reads that it makes in this thread."""
        token = PATIENCE.set(self)
        try:
            return call(*arguments)
        finally:
            PATIENCE.reset(token)


PATIENCE = ContextVar("patience", default=Patience())  # noqa: B039
