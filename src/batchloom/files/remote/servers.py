"""Listing, describing and reading the files of an fsspec file system."""

import hashlib
import io
import re
import time
from collections.abc import Callable
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar

import fsspec

from batchloom.files.file import DISK, File, Info, Volume
from batchloom.files.limits import FileError
from batchloom.files.remote.connection import Connection, protocol_of, target_of
from batchloom.files.remote.copies import Copies
from batchloom.files.remote.retries import requested
from batchloom.files.remote.secrets import QUERY, public, scrubbed

T = TypeVar("T")
VERSION_KEYS = (
    *("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created"),
    *("blob_id", "xet_hash", "Content-MD5", "Digest", "Last-Modified", "modify"),
)
HUB_SECONDS = 60
"""How long a file of Hugging Face's hub is taken to be unchanged, since the hub limits such questions."""
IN_MEMORY = 1 << 24


def links_of(url: str) -> tuple[str, str, str]:
    """The caches before the link of a chained URL that names the files, that link, and the archive after it."""
    caches, link, archive = re.fullmatch(r"((?:[a-z]+::)*)(.*?)(?:::(?![^/]*\])(.*))?", url, re.DOTALL).groups("")  # type: ignore[union-attr]
    return caches, link, archive


def server_key(url: str) -> str:
    """The same for URLs that one `Server` can serve."""
    caches, link, archive = links_of(url)
    return f"{caches}{protocol_of(link)}::{archive}" if archive else caches + "/".join(link.split("/")[:3])


def server_for(url: str, options: dict[str, Any]) -> "Server":
    return (WebServer if protocol_of(links_of(url)[1]) in ("http", "https") else Server)(url, options)


class Server(Volume):
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.connection, self.copies = Connection(url, options), Copies()
        self.caches, link, archive = links_of(url)
        self.protocol, self.prefix, self.suffix = protocol_of(link), "", archive and f"::{public(archive)}"
        self.checked: dict[str, float] = {}
        self.archive: File | None = None
        """The file that holds them all, as for tar://a.txt::b.tar. Its version is theirs."""
        if archive and protocol_of(archive) == "file":
            self.archive = DISK.file(fsspec.core.url_to_fs(archive)[1])
        elif archive:
            protocols = set(map(protocol_of, archive.split("::")))
            server = server_for(archive, {key: value for key, value in options.items() if key in protocols})
            self.archive = server.file(path := server.path(archive), server.info(path))
        prefix = self.ask(lambda fs: target_of(fs).unstrip_protocol(""), link, name=public(url))
        self.prefix = prefix + (public(link).split("/")[2] if self.protocol in ("ftp", "sftp", "ssh", "smb") else "")

    def ask(self, call: Callable[[Any], T], path: str, place: str = "", name: str = "") -> T:
        def attempt() -> T:
            with self.connection.used() as fs:
                return call(fs)

        def scrub(text: str) -> str:
            return scrubbed(scrubbed(text, path, {}), self.connection.url, self.connection.options)

        return requested(attempt, name or self.name(path), scrub, place)

    def name(self, path: str) -> str:
        return public(path if "://" in path else self.prefix + path) + self.suffix

    def split_query(self, path: str) -> tuple[str, str]:
        plain = QUERY.sub("", path)  # such as S3's ?versionId=
        return plain, path[len(plain) :]

    def path(self, url: str) -> str:
        return self.ask(lambda fs: target_of(fs)._strip_protocol(links_of(url)[1]), url, name=public(url))

    def info(self, path: str) -> Info:
        def fresh(fs: Any) -> Info:
            fs = target_of(fs)
            fs.invalidate_cache(path)
            fs.invalidate_cache(fs._parent(path))  # Azure and FTP answer from the listing of the folder
            return fs.info(path)

        return self.ask(fresh, path)

    def glob(self, pattern: str) -> dict[str, Info]:
        return self.ask(lambda fs: target_of(fs).glob(pattern, detail=True), pattern)

    def find(self, folder: str) -> dict[str, Info]:
        return self.ask(lambda fs: target_of(fs).find(folder, detail=True), folder)

    def file(self, path: str, info: Info) -> File:
        if (size := _size(info)) is None:
            self._copy(path)
        return File(self, path, self.copies.size(path) if size is None else size, self._version(path, info))

    def _version(self, path: str, info: Info) -> str:
        if self.archive is not None:
            return self.archive.version
        key = next((key for key in VERSION_KEYS if info.get(key)), None)
        if key == "etag":  # Azure quotes it in some answers and not in others
            return "etag " + str(info[key]).strip('"')
        return "" if key is None else f"{key} {info[key]}"

    def has_changed(self, file: File) -> bool:
        if self.archive is not None:
            return self.archive.volume.has_changed(self.archive)
        if self.protocol == "hf":
            if time.time() < self.checked.setdefault(file.path, time.time()) + HUB_SECONDS:
                return False
            self.checked[file.path] = time.time()
        info = self.info(file.path)
        version = self._version(file.path, info)
        comparable = version.partition(" ")[0] == file.version.partition(" ")[0]  # a listing may tell less
        return _size(info) not in (None, file.size) or (comparable and version != file.version)

    def read(self, file: File, start: int, stop: int) -> bytes:
        if file.path not in self.copies:
            data = self.ask(lambda fs: self._range(fs, file, start, stop), file.path, f", offset {start}")
            if file.path not in self.copies:
                return data
        return self.copies.read(file.path, start, stop) if self.copies.size(file.path) == file.size else b""

    def _range(self, fs: Any, file: File, start: int, stop: int) -> bytes:
        """Those bytes, unless the whole file has come and is kept."""
        options = {"cache_type": "none"} if fs.protocol == "hf" else {}  # it would fetch 5 MB beyond each range
        try:
            data = fs.cat_file(file.path, start=start, end=stop, **options)
        except FileNotFoundError:
            target_of(fs).info(file.path)  # a cache says so whatever kept it from the file
            if fs is target_of(fs):
                raise
            raise ConnectionError("the cache could not fetch the file") from None
        if len(data) == file.size > stop - start:  # as Google's storage gives what it decompresses on the way
            self.copies.keep(file.path, io.BytesIO(data))
        return data

    def _copy(self, path: str) -> None:
        self.ask(lambda fs: self.copies.keep(path, io.BytesIO(fs.cat_file(path))), path)


class WebServer(Server):
    ranges = False
    """Whether it has been seen to give ranges."""

    def split_query(self, path: str) -> tuple[str, str]:
        plain, mark, query = path.partition("?")
        return plain, mark + query

    def glob(self, pattern: str) -> dict[str, Info]:
        """The links of its index pages, less those that sort a page. Folders are not entered."""
        found = super().glob(pattern).items()
        return {url: {"type": "file"} for url, info in found if info.get("type") == "file" and "?" not in url}

    def file(self, path: str, info: Info) -> File:
        info = info if "size" in info else self.info(path)
        file = super().file(path, info)
        if info.get("mimetype") == "text/html" and not file.base.lower().endswith((".html", ".htm")):
            if file.size and self.read(file, 0, min(file.size, 512)).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                raise FileError(
                    f"{file.name} is a web page, such as the index of a folder or a login form, and not data. "
                    f"Name the file, or those of a folder with a pattern like '{file.name.rstrip('/')}/*.csv'."
                )
        return file

    def _version(self, path: str, info: Info) -> str:
        version = super()._version(path, info)
        if version.startswith("Last-Modified") and "?" in path:  # the query may choose among files of one time
            return f"{version} {hashlib.sha256(path.encode()).hexdigest()[:16]}"
        return version

    def _range(self, fs: Any, file: File, start: int, stop: int) -> bytes:
        if self.caches:
            return super()._range(fs, file, start, stop)
        if not self.ranges:
            with self.copies.turn(file.path):
                if file.path in self.copies:
                    return b""
                if not self.ranges:
                    data = self._get(fs, file.path, range(start, stop) if stop - start < file.size else None)
                    self.ranges = file.path not in self.copies
                    return data
        return self._get(fs, file.path, range(start, stop))

    def _copy(self, path: str) -> None:
        self.ask(lambda fs: self._get(target_of(fs), path, None), path)

    def _get(self, fs: Any, path: str, wanted: range | None) -> bytes:
        headers = dict(fs.kwargs.get("headers") or {}) | {"Accept-Encoding": "identity"}
        if wanted is not None:
            headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        with SpooledTemporaryFile(IN_MEMORY) as download:
            fs.get_file(path, download, headers=headers)
            if wanted is not None and download.tell() <= len(wanted):
                download.seek(0)
                return download.read()
            self.copies.keep(path, download)
        return b""


def _size(info: Info) -> int | None:
    """None if it is not known, or is that of a compressed form that the client undoes."""
    return None if info.get("contentEncoding") == "gzip" else info.get("size")
