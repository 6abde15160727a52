"""One request to a server: tried again while its fault may pass, and reported when it stalls."""

import errno
import random
import re
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, TypeVar

from batchloom.blocks.waiting import PATIENCE
from batchloom.files.limits import FileChangedError, FileError

T = TypeVar("T")
PAUSES = 0.1, 0.3, 1.0, 3.0, 6.0
"""The most seconds before each further attempt. A random part of each is left out, so that ranks spread."""
LONGEST_PAUSE = 30.0
"""The most that a server may ask for with Retry-After."""
STATUSES = "status", "status_code", "code"
"""Where the errors of aiohttp, Azure, gcsfs and Hugging Face keep the HTTP status."""
DENIED = re.compile(r"Forbidden: |530 |550 .*([Pp]ermission|privileges)")
"""How gcsfs and FTP servers say it."""
MISTAKES = ImportError, NotImplementedError, TypeError, ValueError
FIXES: dict[type[Exception], str] = {
    PermissionError: "access is denied. Check the credentials, and that a signed URL has not expired",
    FileChangedError: "it has changed since it was opened. Call read() again to see it as it is",
}


def requested(call: Callable[[], T], name: str, scrub: Callable[[str], str], place: str = "") -> T:
    """`call()`, about the file `name`. A client cannot be interrupted, so it runs in a thread that can be left."""
    outcomes: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()
    left = Event()

    def attempt() -> None:
        for count, pause in enumerate((*PAUSES, None), 1):
            try:
                return outcomes.put((call(), None))
            except Exception as error:
                kind, passing, words = _judged(error)
                if not passing or pause is None:
                    # A new error with no cause, since the client's holds the URL and the request's headers.
                    return outcomes.put((None, _error(kind, name, place, scrub(words), count)))
                seconds = max(pause * random.SystemRandom().uniform(0.7, 1), _asked_pause(error))
            if left.wait(seconds):
                return None

    def poll(seconds: float) -> tuple[Any, Exception | None] | None:
        try:
            return outcomes.get(timeout=seconds)
        except Empty:
            return None

    Thread(target=attempt, name="batchloom-request", daemon=True).start()
    try:
        result, error = PATIENCE.get().wait(poll, lambda: f"the server of {name}{place}")
    finally:
        left.set()
    if error is not None:
        raise error from None
    return result


def _error(kind: type[Exception], name: str, place: str, words: str, attempts: int) -> Exception:
    if kind is FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "no such file or folder", name)
    what = FIXES.get(kind) or ("the request failed" + (f" {attempts} times" if attempts > 1 else ""))
    return kind(f"{name}{place}: {what} ({words})")


def _judged(error: Exception) -> tuple[type[Exception], bool, str]:
    """The kind of error to raise, whether its cause may pass, and that cause in words."""
    causes = list(_causes(error))
    if status := next(filter(None, map(_status, causes)), None):
        lasting = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}
        kind = FileChangedError if status == 416 else lasting.get(status, ConnectionError)
        return kind, status in (408, 425, 429) or (status >= 500 and status != 501), f"HTTP status {status}"
    root = causes[-1] if isinstance(error, FileNotFoundError) else error  # over HTTP, any failure is "not found"
    words = f"{type(root).__name__}: {root}"
    if isinstance(root, PermissionError) or "Credential" in type(root).__name__ or DENIED.match(str(root)):
        return PermissionError, False, words
    if isinstance(root, FileNotFoundError | NotADirectoryError | KeyError | StopIteration) or str(root)[:4] == "550 ":
        return FileNotFoundError, False, words
    if type(root).__module__.partition(".")[0] in ("tarfile", "zipfile", "zlib", "gzip"):
        return FileError, False, words
    if mistake := next((kind for kind in MISTAKES if isinstance(root, kind)), None):
        return ConnectionError if isinstance(root, OSError) else mistake, False, words  # a bad certificate is both
    return ConnectionError, True, words


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Down to the client's own error, which file systems translate into one of Python's."""
    while error is not None:
        yield error
        error = error.__cause__ if type(error).__module__ == "builtins" else None


def _status(error: BaseException) -> int | None:
    if isinstance(response := getattr(error, "response", None), dict):  # as S3's errors have it
        code = response.get("Error", {}).get("Code")  # these come with status 400
        known = {"RequestTimeout": 408, "ExpiredToken": 403, "InvalidToken": 403}
        return known.get(code) or response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    found = (getattr(each, name, None) for each in (error, response) for name in STATUSES)
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _asked_pause(error: Exception) -> float:
    for cause in _causes(error):
        headers = getattr(cause, "headers", None) or getattr(getattr(cause, "response", None), "headers", None) or {}
        if (asked := str(headers.get("Retry-After"))).isdecimal():
            return min(float(asked), LONGEST_PAUSE)
    return 0.0
