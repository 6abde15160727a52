"""Indexes of large files, kept in the user's cache folder so that a file is scanned once."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from batchloom.files.file import File
from batchloom.files.format import Format, Index, Piece

VERSION = 3
"""Raise it with any change to how a format splits, weighs or types its rows."""


def _path(format: Format, file: File) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("BATCHLOOM_CACHE") or Path(cache, "batchloom"), "indexes")
    return folder / f"{_digest(ascii((format, file.name, file.path)).encode())}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _seal(file: File, body: bytes) -> bytes:
    return _digest(ascii((VERSION, file.size, file.version)).encode() + body).encode()


def load(format: Format, file: File) -> Index | None:
    """None unless one was saved, whole, for the file as it is now."""
    try:
        seal, _, body = _path(format, file).read_bytes().partition(b"\n")
    except OSError:
        return None
    if seal != _seal(file, body):
        return None
    pieces, *rest = json.loads(body)
    return Index([Piece(*piece) for piece in pieces], *rest)


def save(format: Format, file: File, index: Index) -> None:
    """Without a folder to write to, the only loss is that the file is scanned again."""
    if not file.version:
        return
    path, body = _path(format, file), json.dumps(index, separators=(",", ":")).encode()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_seal(file, body) + b"\n" + body)
            draft.replace(path)
