"""read: files as datasets, in place."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from batchloom.dataset import Dataset, dataset_of
from batchloom.files.file import File
from batchloom.files.format import Format
from batchloom.files.formats import detection
from batchloom.files.limits import BUDGET, MIN_BUDGET
from batchloom.files.opening import opened
from batchloom.files.paths import Paths, find
from batchloom.order.arguments import choice, whole

Names = str | Iterable[str]
Storage = dict[str, Any] | None


class _Found(list[File]):
    """Files that `read` has already listed."""


def read(path: Paths, format: str | None = None, **options: Any) -> Dataset:
    """A file, a folder, a glob, an fsspec URL or a list of them, in the `format` that their names or bytes show.

    `options` are those of the format's own reader, such as `columns=` and `encoding=`. All take `budget`, the bytes
    of decoded rows to keep, and fsspec's `storage_options`.
    """
    if format is not None:
        if format.lower() == "tsv":
            options.setdefault("sep", "\t")
        format = choice("format", detection.FORMATS.get(format.lower(), format), tuple(detection.SUFFIXES))
    format, files = detection.data_files(find(path, options.get("storage_options")), format)
    reader = READERS[format]
    known = list(inspect.signature(reader).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"{unknown[0]}= is not an option for {format} files, which take {', '.join(known)}")
    return reader(_Found(files), **options)


def read_csv(
    path: Paths,
    *,
    columns: Names | None = None,
    sep: str | None = None,
    quote: str | None = "auto",
    header: bool | None = None,
    names: Names | None = None,
    skip_rows: int | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    missing: Names = (),
    text: Names = (),
    encoding: str | None = None,
    budget: int = BUDGET,
    storage_options: Storage = None,
) -> Dataset:
    r"""CSV or TSV, as dicts. A column is numbers if all its cells are, unless `text` names it.

    `missing` lists the cells that stand for None, and `names` the columns of a file with no header.
    `sep` is any text, or r"\s+" for runs of spaces. With `quote="auto"`, double quotes enclose cells, except in a file
    with tabs that shows them to be text.
    """
    from batchloom.files.formats.csv.table import Csv, QuotedCsv

    format = (QuotedCsv if quote == '"' else Csv)(
        budget=_budget(budget),
        columns=_columns(columns),
        sep=sep,
        quote='"' if quote == "auto" else quote,
        header=header,
        names=None if names is None else _names("names", names),
        skip_rows=None if skip_rows is None else whole("skip_rows", skip_rows),
        decimal=decimal,
        thousands=thousands,
        missing=_names("missing", missing),
        text=_names("text", text),
        encoding=encoding,
    )
    return _read(format, path, storage_options)


def read_json(
    path: Paths,
    *,
    columns: Names | None = None,
    field: str | None = None,
    lines: bool | None = None,
    orient: str | None = None,
    encoding: str | None = None,
    budget: int = BUDGET,
    storage_options: Storage = None,
) -> Dataset:
    """JSON Lines, or the items of a JSON array: the file's own, or the one under the key `field`.

    A file that is one object may hold a table, whose members are its columns or its rows: `orient` is then "columns"
    or "index", as in pandas, and is needed only where the file does not show which.
    """
    from batchloom.files.formats.json.records import Json, JsonTable

    shared: dict[str, Any] = {"budget": _budget(budget), "columns": _columns(columns), "encoding": encoding}
    if orient is None:
        return _read(Json(field=field, lines=lines, **shared), path, storage_options)
    if field is not None or lines is not None:
        raise ValueError("orient= reads a file that is one object, so it cannot be combined with field= or lines=")
    format = JsonTable(orient=choice("orient", orient, ("columns", "index")), **shared)
    return _read(format, path, storage_options)


def read_text(
    path: Paths,
    *,
    keep_blank: bool = False,
    encoding: str | None = None,
    budget: int = BUDGET,
    storage_options: Storage = None,
) -> Dataset:
    """Lines as strings, without their ends. Blank ones are left out unless `keep_blank`."""
    from batchloom.files.formats.text import Text

    return _read(Text(budget=_budget(budget), keep_blank=keep_blank, encoding=encoding), path, storage_options)


def read_parquet(
    path: Paths, *, columns: Names | None = None, budget: int = BUDGET, storage_options: Storage = None
) -> Dataset:
    """Parquet, as dicts. Folders named like `split=train` give columns too."""
    from batchloom.files.formats.parquet import Parquet

    return _read(Parquet(budget=_budget(budget), columns=_columns(columns)), path, storage_options)


def read_arrow(
    path: Paths, *, columns: Names | None = None, budget: int = BUDGET, storage_options: Storage = None
) -> Dataset:
    """Arrow IPC files and streams, Feather, or a folder from Hugging Face's `save_to_disk`, as dicts."""
    from batchloom.files.formats.arrow.ipc import Arrow

    return _read(Arrow(budget=_budget(budget), columns=_columns(columns)), path, storage_options)


def read_npy(
    path: Paths, *, columns: Names | None = None, budget: int = BUDGET, storage_options: Storage = None
) -> Dataset:
    """The rows of an NPY array or of MNIST's idx files, or dicts of the rows of the arrays in an NPZ archive."""
    from batchloom.files.formats.npy import Npy

    return _read(Npy(budget=_budget(budget), columns=_columns(columns)), path, storage_options)


def read_tfrecord(
    path: Paths,
    *,
    columns: Names | None = None,
    lists: Names = (),
    raw: bool = False,
    budget: int = BUDGET,
    storage_options: Storage = None,
) -> Dataset:
    """Example or SequenceExample records as dicts, or if `raw` any records as bytes. Checksums are verified.

    A feature that always has one value is that value, unless `lists` names it.
    """
    from batchloom.files.formats.tfrecord.examples import TfRecord

    if raw and (columns is not None or lists):
        raise ValueError("raw=True parses nothing, so it cannot be combined with columns= or lists=")
    format = TfRecord(budget=_budget(budget), columns=_columns(columns), lists=_names("lists", lists), raw=raw)
    return _read(format, path, storage_options)


def read_recordio(path: Paths, *, raw: bool = False, budget: int = BUDGET, storage_options: Storage = None) -> Dataset:
    """MXNet records as dicts of `data`, `label` and `id`, or if `raw` as bytes."""
    from batchloom.files.formats.recordio import RecordIO

    return _read(RecordIO(budget=_budget(budget), raw=raw), path, storage_options)


def read_tar(
    path: Paths,
    *,
    columns: Names | None = None,
    decode: bool = False,
    budget: int = BUDGET,
    storage_options: Storage = None,
) -> Dataset:
    """WebDataset shards, as dicts of `__key__` and each member's bytes under its suffix.

    With `decode`, "cls" members become integers, "txt" strings and "json" values. Images are for `map_images`.
    """
    from batchloom.files.formats.tar import Tar

    return _read(Tar(budget=_budget(budget), columns=_columns(columns), decode_fields=decode), path, storage_options)


READERS: dict[str, Callable[..., Dataset]] = {
    "csv": read_csv,
    "json": read_json,
    "parquet": read_parquet,
    "arrow": read_arrow,
    "text": read_text,
    "npy": read_npy,
    "tfrecord": read_tfrecord,
    "recordio": read_recordio,
    "tar": read_tar,
}


def _read(format: Format, path: Any, storage_options: Storage) -> Dataset:
    files = path if isinstance(path, _Found) else detection.data_files(find(path, storage_options), format.name)[1]
    return dataset_of(opened(format, files))


def _budget(budget: int) -> int:
    return whole("budget", budget, MIN_BUDGET)


def _names(option: str, names: Names) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{option}= takes a list of strings, not {names!r}")
    return listed


def _columns(columns: Names | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    if not (names := tuple(dict.fromkeys(_names("columns", columns)))):
        raise ValueError("columns= names no column. Leave it out to read them all.")
    return names
