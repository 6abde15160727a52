"""What Parquet and Arrow files share: a schema of Arrow's, and a footer that is all there is to index."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from batchloom.columns.column import Objects, Struct
from batchloom.files import streams
from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import Decoded, Fault, Format, Index, Piece, Scanned, changed_type, check_same_names, listed
from batchloom.files.formats.arrow.columns import from_arrow
from batchloom.files.limits import MAX_DEPTH, FileError

Path = tuple[str, ...]


def whole_fields(fields: Iterable[Any], above: Path = ()) -> Iterator[Path]:
    """The integers and booleans among `fields` and in their structs, which have no value to stand for a gap."""
    for field in fields:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_struct(kind):
            yield from whole_fields(kind, (*above, field.name))
        elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
            yield (*above, field.name)


def gaps_in(table: Any) -> Iterator[Path]:
    for path in whole_fields(table.schema):
        column = table[path[0]]
        for name in path[1:]:
            column = column.flatten()[column.type.get_all_field_indices(name)[0]]
        if column.null_count:
            yield path


def damaged(piece: Piece, cause: str) -> Decoded:
    return Decoded(Objects([]), dict.fromkeys(range(piece.rows), Fault(None, cause)))


def unreadable(cause: str) -> Index:
    """A file that cannot be opened is one bad row, so that the others can still be read."""
    return Index([Piece(0, 0, 1, 0, marks=[[0, -1]], fault=cause)], None)


@dataclass(frozen=True, kw_only=True)
class Tabular(Format):
    @abstractmethod
    def open_index(self, file: File) -> Index: ...

    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        try:
            return self.open_index(file)
        except Exception as error:
            return unreadable(self.cause(error, "the file"))

    def cause(self, error: Exception, part: str) -> str:
        """Raises the error again unless the data is to blame."""
        if not streams.is_damage(error) and not isinstance(error, UnicodeDecodeError | OverflowError):
            raise error
        return f"{part} is cut short or damaged, or is not {self.name.title()}: {str(error).strip()}"

    def narrowed(self, file: File, schema: Any) -> Any:
        """The chosen columns."""
        counts = Counter(schema.names)
        names = self.chosen(file, counts)
        if repeated := [name for name in names if counts[name] > 1]:
            raise FileError(f"{file.name} has several columns named {listed(repeated)}. Choose others with columns=.")
        level = [schema.field(name).type for name in names]
        for _ in range(MAX_DEPTH + 1):
            level = [kind.field(place).type for kind in level for place in range(kind.num_fields)]
        if level:
            raise FileError(f"{file.name} is nested deeper than the limit of {MAX_DEPTH} levels")
        return pa.schema([schema.field(name).with_nullable(True) for name in names])

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        check_same_names([(file, schema.names) for file, schema in schemas])
        whole = schemas[0][1]
        homes = dict.fromkeys(whole.names, schemas[0][0])
        for file, schema in schemas[1:]:
            for place, field in enumerate(() if schema.equals(whole) else whole):
                other = schema.field(field.name)
                if _plain(other.type) == _plain(field.type):
                    continue
                try:  # a column of nothing but nulls or empty lists has no type of its own
                    merged = pa.unify_schemas([pa.schema([field]), pa.schema([other])]).field(0)
                    if str(merged.type).count(":") > max(str(each.type).count(":") for each in (field, other)):
                        raise pa.ArrowInvalid("their structs differ")
                except pa.ArrowException:
                    raise changed_type(field.name, (homes[field.name], field.type), (file, other.type)) from None
                whole, homes[field.name] = whole.set(place, merged), file
        return whole

    def gaps(self, indexes: Sequence[Index], schema: Any) -> set[Path]:
        found = {path for index in indexes if index.dialect is not None for path in index.dialect.gaps}
        # A file in which a whole struct is nothing but nulls does not know its fields.
        return {path for path in whole_fields(schema) if any(path[:depth] in found for depth in range(len(path) + 1))}

    def converted(self, table: Any, schema: Any) -> Struct:
        fields = {}
        for field in schema:
            column = table[field.name]
            fields[field.name] = from_arrow(
                column if _plain(column.type) == _plain(field.type) else column.cast(field.type)
            )
        return record(fields, table.num_rows)


def _plain(kind: Any) -> Any:
    """Types that give the same samples are equal here."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [_plain(kind.value_type)]
    if pa.types.is_struct(kind):
        return tuple((field.name, _plain(field.type)) for field in kind)
    return str(kind).removeprefix("large_").removesuffix("_view")
