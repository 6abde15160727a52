"""What a format has to provide: a file as a list of pieces, and the rows of any piece."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, ClassVar, NamedTuple

from batchloom.columns.column import Column
from batchloom.columns.layout import FieldError
from batchloom.files.file import File
from batchloom.files.limits import MAX_FIELDS, FileError

OBJECT_BYTES = 64
"""What a Python string costs beyond its text."""


class Piece(NamedTuple):
    """Rows that are decoded together. It is JSON, so that an index can be saved."""

    start: int
    stop: int
    """In bytes or in rows, as the format likes."""
    rows: int
    weight: int
    """About how many bytes the decoded rows take. Shuffles depend on it, so it follows from the file alone."""
    place: int = 0
    """The line or offset of `start`."""
    marks: Sequence[Sequence[int]] = ()
    """Pairs of a row and its place, wherever that is not one after the last row's. Empty if there are too many."""
    chained: bool = False
    """Whether the only way to it is through the piece before."""
    fault: str | None = None
    """Why these bytes cannot be read. They then count as one bad row."""
    note: Any = None
    """What else the scan has seen in these rows."""


class Index(NamedTuple):
    pieces: list[Piece]
    schema: Any
    """None if the file has nothing to tell it by."""
    dialect: Any = None
    """What else the format has learnt of this file."""
    wrapping: Sequence[str | None] = ()
    """The compression and the encoding that have to be undone to get at the pieces."""


class Fault(NamedTuple):
    place: int | None
    cause: str


class Decoded(NamedTuple):
    good: Column
    faults: dict[int, Fault]
    """The rows that `good` leaves out, in order."""


class Scanned(NamedTuple):
    """A step of a scan. A format that had to parse the piece may hand over its rows, as of `schema`."""

    piece: Piece
    schema: Any = None
    decode: Callable[[], Decoded] | None = None


@dataclass(frozen=True, kw_only=True)
class Format(ABC):
    """Its fields are the user's options, and its repr tells saved indexes apart."""

    name: ClassVar[str]
    unit: ClassVar[str] = "row"
    """What places count."""
    scans: ClassVar[bool] = False
    """Whether indexing reads the whole file, so that the index is worth saving. Its schemas are then JSON."""
    budget: int
    columns: tuple[str, ...] | None = None

    @property
    def piece_bytes(self) -> int:
        """Small enough for a shuffle to keep many open, large enough to spread the cost of a call."""
        return min(1 << 21, max(1 << 10, self.budget >> 9))

    @abstractmethod
    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        """Tells `seen` of each piece on the way."""

    @abstractmethod
    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        """The schema of all the files, of which there is at least one."""

    @abstractmethod
    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        """The pieces from `first` on. The next is asked for only if it is chained."""

    def agreed(self, indexes: Sequence[Index]) -> Sequence[Index]:
        """The indexes of all the files, where what one of them holds changes how the others are read."""
        return indexes

    def divided(self, index: Index) -> Index:
        """The index for data that is past the budget."""
        return index

    def chain_bytes(self, index: Index) -> int:
        """About what an open chain of pieces holds on to."""
        return 2 * self.piece_bytes

    def remarks(self, files: Sequence[File], indexes: Sequence[Index], schema: Any) -> list[str]:
        """What has been read as written, but is likely not what the user expects."""
        return []

    def left_out(self, indexes: Sequence[Index]) -> tuple[int, int] | None:
        """How many lines that are not rows lie before the files' last rows, and a checksum of where.

        It does not depend on how the files are cut into pieces. None where line numbers do not pair rows up.
        """
        return None

    def gaps(self, indexes: Sequence[Index], schema: Any) -> set[tuple[str, ...]]:
        """The fields of integers or booleans, as paths of keys, that lack a value somewhere but not in every piece."""
        return set()

    def can_map(self, file: File, index: Index) -> bool:
        """Whether the rows lie on a local disk as they would in memory."""
        return False

    def mapped(self, file: File, index: Index) -> Column:
        raise NotImplementedError

    def chosen(self, file: File, names: Collection[str]) -> list[str]:
        """Those of a file's fields that are to be read."""
        for name in self.columns or ():
            if name not in names:
                raise unknown_column(file, name, names)
        return list(names if self.columns is None else self.columns)


def listed(names: Collection[Any]) -> str:
    shown = ", ".join(repr(name)[:60] for name in list(names)[:20])
    return shown + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def unknown_column(file: File, name: str, names: Collection[str]) -> FieldError:
    close = get_close_matches(name, names, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return FieldError(f"{file.name} has no column {name!r}; it has {listed(names)}.{hint}")


def check_same_names(schemas: Sequence[tuple[File, Collection[str]]]) -> None:
    for other in schemas[1:]:
        for (has, names), (lacks, present) in ((schemas[0], other), (other, schemas[0])):
            if extra := [name for name in names if name not in present]:
                raise FileError(
                    f"the schema changes between files: {has.name} has {listed(extra)}, but {lacks.name} has not. "
                    "Name the ones to read with columns=, or read the files apart."
                )


def changed_type(name: str, one: tuple[File, Any], other: tuple[File, Any], fix: str = "") -> FileError:
    return FileError(
        f"the schema changes between files: {name!r} is {one[1]} in {one[0].name}, but {other[1]} in {other[0].name}. "
        f"{fix or 'Leave it out with columns='}, or read the files apart."
    )


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise FileError(
            f"the records have more than the limit of {MAX_FIELDS:,} different fields among them. "
            "Name the ones to read with columns=."
        )
