"""Which format a file has, and which files of a folder are its data."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from batchloom.files import streams
from batchloom.files.file import File
from batchloom.files.format import listed
from batchloom.files.formats import idx
from batchloom.files.limits import FileError
from batchloom.files.paths import is_zip, unzipped

SUFFIXES = {
    "csv": ("csv", "tsv", "tab", "psv"),
    "json": ("json", "jsonl", "ndjson"),
    "parquet": ("parquet", "parq", "pq"),
    "arrow": ("arrow", "arrows", "feather", "ipc"),
    "text": ("txt", "text"),
    "npy": ("npy", "npz"),
    "tfrecord": ("tfrecord", "tfrecords", "tfrec"),
    "recordio": ("rec", "recordio"),
    "tar": ("tar", "tgz"),
}
FORMATS = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in (name, *suffixes)}
SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x93NUMPY": "npy",
    b"\x0a\x23\xd7\xce": "recordio",
}
SUFFIX = re.compile(r"\.([a-z]+)(-\d+(-of-\d+)?)?(\.(gz|gzip|zst|zstd|bz2|xz|zlib))?$")
NOTES = re.compile(r"(readme|licen[cs]e|notice|changelog|copying)(\.\w+)?|dataset_infos?\.json", re.IGNORECASE)
PARTS = re.compile(r"part-|[^.]*(\.(gz|zst|zstd))?$")
"""The names of files that may be data though they have no suffix to say so."""
SPLIT = re.compile(r"(?<![a-z=])(train|training|val|valid|validation|dev|test|testing|eval)(?![a-z])", re.IGNORECASE)
"""A folder like split=train is left out, since it becomes a column."""
SAVE_AS = {"xlsx": "CSV", "xls": "CSV", "ods": "CSV", "pkl": "Parquet or NPZ", "pickle": "Parquet or NPZ"}
MAX_STATE = 1 << 24


def by_name(file: File) -> str | None:
    if idx.NAME.search(file.base):
        return "npy"
    suffix = SUFFIX.search(file.base.lower())
    return None if suffix is None else FORMATS.get(suffix[1])


def by_content(file: File) -> str | None:
    head = streams.first_bytes(file, 512)
    if head[257:262] == b"ustar":
        return "tar"
    name = next((name for signature, name in SIGNATURES.items() if head.startswith(signature)), None)
    if name is None and head[4:8] == bytes(4):
        from batchloom.files.formats.tfrecord.examples import starts_with_record  # it loads Numba

        name = "tfrecord" if starts_with_record(head) else None
    return name or ("npy" if idx.is_idx(head) else None)


def _unknown(file: File) -> FileError:
    suffix = file.base.rpartition(".")[2].lower()
    fix = f"Save it as {SAVE_AS[suffix]}." if suffix in SAVE_AS else f"Pass format=, one of {listed(SUFFIXES)}."
    return FileError(f"cannot tell the format of {file.name} by its name or its first bytes. {fix}")


def data_files(groups: Sequence[list[File]], format: str | None) -> tuple[str, list[File]]:
    """The one format of the files that the user has named, and those files."""
    found = [pair for group in groups for pair in _data_of(group, format)]
    examples = dict(reversed(found))
    if len(examples) > 1:
        kinds = ", ".join(f"{examples[name].name} is {name}" for name in Counter(name for name, _ in found))
        commonest = examples[Counter(name for name, _ in found).most_common(1)[0][0]]
        pattern = "*" + re.sub(r"\d+", "*", commonest.base[max(0, commonest.base.find(".")) :])
        raise FileError(f"the files are of several formats: {kinds}. Pass format=, or a pattern such as {pattern!r}.")
    return found[0][0], [file for _, file in found]


def _data_of(group: list[File], format: str | None) -> list[tuple[str, File]]:
    if group[0].folder is None or any(file.folder != group[0].folder for file in group):
        if format in (None, "recordio") and len(group) > 1:
            group = [file for file in group if not file.base.endswith((".idx", ".lst"))] or group
        return [(format or by_name(file) or by_content(file) or _refuse(file), file) for file in group]
    if format in (None, "arrow") and (saved := _saved_dataset(group)) is not None:
        return [("arrow", file) for file in saved]
    files = [file for file in _with_zips(group) if not NOTES.fullmatch(file.base)]
    found = [(by_name(file) or _nameless(file), file) for file in files]
    data = [(name, file) for name, file in found if name is not None and format in (None, name)]
    data = [(name, file) for name, file in data if name != "text"] or data  # beside other data, text is notes
    if not data and format is not None:
        data = [(format, file) for name, file in found if name is None]
    if not data:
        what = "file of a known format" if format is None else f"{format} file"
        raise FileError(
            f"the folder {group[0].folder} holds no {what}, only such as {listed([file.base for file in group[:3]])}. "
            "Pass format= and a pattern, or for images use ImageFolderDataset."
        )
    if format is None:
        _check_little_is_left_out([file for name, file in found if name is None], data)
    _check_one_split([file for _, file in data])
    return data


def _check_little_is_left_out(unknown: list[File], data: list[tuple[str, File]]) -> None:
    """Indexes and checksums come one to a file of data. Files of a kind that outnumber those are the data."""
    for suffix, count in Counter(file.base.rpartition(".")[2] for file in unknown).most_common(1):
        if count > len(data):
            raise FileError(
                f"most of the folder {unknown[0].folder} would be left out: {count:,} files end in {suffix!r}, which "
                f"is no format that read() knows. To read only the rest, pass format={data[0][0]!r}."
            )


def _with_zips(group: list[File]) -> list[File]:
    """A folder's archives are opened unless they may be what it was unpacked from, which would give rows twice."""
    paths = {file.path for file in group}
    alone = all(is_zip(file) or NOTES.fullmatch(file.base) for file in group)
    files = []
    for file in group:
        if not is_zip(file):
            files.append(file)
        elif (inner := file._replace(path=file.path[: -len(".zip")])).path not in paths:
            files += unzipped(file) if alone or by_name(inner) else [file]
    return files


def _check_one_split(files: list[File]) -> None:
    """Reading train.csv and test.csv as one dataset would leak the test set into training."""
    patterns: dict[str, str] = {}
    for file in files:
        inside = file.path[len(file.folder or "") + 1 :]
        if matches := list(SPLIT.finditer(inside)):
            word, end = matches[-1][0], matches[-1].end()
            pattern = inside[: inside.index("/", end)] if "/" in inside[end:] else inside[:end] + "*"
            patterns.setdefault(word.lower(), f"{file.name[: -len(inside)]}{pattern}")
    if len(patterns) > 1:
        example = patterns.get("train") or next(iter(patterns.values()))
        raise FileError(
            f"the folder {files[0].folder} holds the splits {listed(patterns)}, which would be mixed. "
            f"Read one, as with {example!r}. To join them on purpose, pass a list or a pattern."
        )


def _nameless(file: File) -> str | None:
    return by_content(file) if PARTS.match(file.base) else None


def _refuse(file: File) -> str:
    raise _unknown(file)


def _saved_dataset(files: list[File]) -> list[File] | None:
    """The shards of a folder that Hugging Face's save_to_disk() wrote, without the caches that it may have gained."""
    folder = files[0].folder or ""
    inside = {file.path[len(folder) + 1 :]: file for file in files}
    if "dataset_dict.json" in inside:
        splits = sorted({path.partition("/")[0] for path in inside if path.endswith("/state.json")})
        raise FileError(f"{folder} holds the splits {listed(splits)}. Read the folder of one, so that they do not mix.")
    if "state.json" not in inside or "dataset_info.json" not in inside:
        return None
    try:
        state = json.loads(streams.read_range(inside["state.json"], 0, MAX_STATE))
        return [inside[entry["filename"]] for entry in state["_data_files"]] or None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise FileError(f"{folder}/state.json is damaged, or names a shard that is missing: {error}") from None
