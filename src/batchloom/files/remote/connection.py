"""An fsspec file system that any thread or process can use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import fsspec
from fsspec.implementations.cached import CachingFileSystem

_CONNECTIONS: WeakSet["Connection"] = WeakSet()
_OPENED: WeakValueDictionary[int, Any] = WeakValueDictionary()
_INHERITED: list[Any] = []
"""A fork never closes its parent's file systems, whose sockets and event loop the parent still uses."""


def protocol_of(link: str) -> str:
    return link.partition("://")[0] if "://" in link or link.isalpha() else "file"


def target_of(fs: Any) -> Any:
    """What a cache such as filecache:: stands before. The cache itself lists files badly."""
    return target_of(fs.fs) if isinstance(fs, CachingFileSystem) else fs


class Connection:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url, self.options = url, options
        self.reset()
        _CONNECTIONS.add(self)

    def reset(self) -> None:
        self.fs: Any = None
        self.lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.url, self.options)

    @contextmanager
    def used(self) -> Iterator[Any]:
        """Most file systems that are not asynchronous have one handle or socket, so threads take turns with them."""
        with self.lock:
            fs = self.fs = self.fs or self._opened()
            if not (fs is target_of(fs) and (fs.async_impl or fs.protocol == "hf")):
                try:
                    yield fs
                except Exception as error:
                    if not isinstance(error, FileNotFoundError):  # the socket may be dead, or in mid-transfer
                        self.fs = None
                    raise
                return
        yield fs

    def _opened(self) -> Any:
        """An instance of its own for each link of the URL, since others that share one would not take turns."""
        options = dict(self.options)
        for protocol in map(protocol_of, self.url.split("::")):
            options[protocol] = options.get(protocol, {}) | {"skip_instance_cache": True}
        fs = fsspec.core.url_to_fs(self.url, **options)[0]
        target = target_of(fs)
        walk = "_walk" if target.async_impl else "walk"
        setattr(target, walk, partial(getattr(target, walk), on_error=_raise_unless_gone))
        _OPENED[id(target)] = target
        return fs


def _raise_unless_gone(error: OSError) -> None:
    """By default, fsspec leaves out a folder that it fails to list."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _after_fork() -> None:
    _INHERITED.extend(_OPENED.values())
    for connection in _CONNECTIONS:
        _INHERITED.append(connection.fs)
        connection.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
