"""Structure: how a sample's fields are taken apart and put together again."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
Path: TypeAlias = tuple[Hashable, ...]


class FieldError(KeyError, ValueError):
    """A field that is asked for is not there, or samples disagree about their fields."""

    __str__ = Exception.__str__


class Layout(NamedTuple):
    """One level of structure: a mapping, a tuple, a named tuple or a dataclass."""

    kind: type
    keys: tuple[Any, ...]

    @property
    def is_mapping(self) -> bool:
        return family(self.kind) is Mapping

    def getter(self, position: int) -> Callable[[Any], Any]:
        if family(self.kind) is tuple:
            return itemgetter(position)
        return (itemgetter if self.is_mapping else attrgetter)(self.keys[position])

    def values(self, sample: Any) -> list[Any]:
        return [self.getter(position)(sample) for position in range(len(self.keys))]

    def position(self, field: Hashable) -> int:
        """Where the field of this key, name or tuple position is."""
        if field in self.keys:
            return self.keys.index(field)
        if isinstance(field, int) and not self.is_mapping and -len(self.keys) <= field < len(self.keys):
            return field % len(self.keys)
        raise FieldError(f"there is no field {field!r}; the fields are {', '.join(map(repr, self.keys))}")

    def build(self, values: Iterable[Any]) -> Any:
        if self.kind is tuple:
            return tuple(values)
        if family(self.kind) is tuple:
            return tuple.__new__(self.kind, values)
        fields = dict(zip(self.keys, values, strict=True))
        if self.kind is dict:
            return fields
        if self.is_mapping:
            try:
                return self.kind(fields)
            except TypeError:
                return fields
        # A dataclass's __post_init__ is written for one sample, and has already run on each.
        record: Any = object.__new__(self.kind)
        for name, value in fields.items():
            object.__setattr__(record, name, value)
        return record

    def build_all(self, fields: Sequence[Iterable[Any]], count: int) -> Iterator[Any]:
        """`count` samples, from one iterable for each field."""
        rows: Iterator[Any] = zip(*fields, strict=True) if fields else repeat((), count)
        if self.kind is tuple:
            return rows
        if self.kind is dict:
            return map(dict, map(partial(zip, self.keys), rows))
        return map(self.build, rows)


def tuple_layout(count: int) -> Layout:
    return Layout(tuple, tuple(range(count)))


def by_type(question: Callable[[type], T]) -> Callable[[type], T]:
    """Asks once for each type."""
    return cache(question)


@by_type
def family(kind: type) -> type | None:
    """Mapping, tuple, object for a dataclass, or None if values of this type are not structure."""
    if issubclass(kind, Mapping):
        return Mapping
    if issubclass(kind, tuple):
        return tuple
    return object if dataclasses.is_dataclass(kind) else None


def layout_of(sample: Any) -> Layout | None:
    kind = type(sample)
    group = family(kind)
    if group is None:
        return None
    if group is Mapping:
        return Layout(dict if kind is defaultdict else kind, tuple(sample))
    if group is tuple:
        return Layout(kind, sample._fields) if hasattr(kind, "_fields") else tuple_layout(len(sample))
    return Layout(kind, tuple(field.name for field in dataclasses.fields(sample)))


def required_layout(sample: Any, field: Hashable) -> Layout:
    layout = layout_of(sample)
    if layout is None:
        raise FieldError(f"there is no field {field!r}: the sample is a {type(sample).__name__}, with no fields")
    return layout


def get_field(sample: Any, field: Hashable) -> Any:
    layout = required_layout(sample, field)
    return layout.getter(layout.position(field))(sample)


def tree_map(fn: Callable[[Any, Path], Any], tree: Any, path: Path = ()) -> Any:
    """`tree` with each leaf replaced by `fn(leaf, path)`."""
    layout = layout_of(tree)
    if layout is None:
        return fn(tree, path)
    pairs = zip(layout.keys, layout.values(tree), strict=True)
    return layout.build([tree_map(fn, value, (*path, key)) for key, value in pairs])


def spread(spec: Any, layout: Layout, name: str, default: Any = None) -> list[Any]:
    """What a tree of options, the argument `name`, says for each field. A leaf speaks for them all."""
    if isinstance(spec, Mapping):
        chosen = [default] * len(layout.keys)
        for field, value in spec.items():
            try:
                chosen[layout.position(field)] = value
            except FieldError as error:
                raise FieldError(f"{name}= has an unknown key: {error}") from None
        return chosen
    if not isinstance(spec, tuple | list):
        return [spec] * len(layout.keys)
    if layout.is_mapping or len(spec) != len(layout.keys):
        fields = ", ".join(map(repr, layout.keys))
        form = "a dict" if layout.is_mapping else "one for each"
        raise ValueError(f"{name}= has {len(spec)} entries, but the samples have the fields {fields}. Give {form}.")
    return list(spec)


def field_name(path: Path) -> str:
    """How messages speak of the field at `path`."""
    if not path:
        return "the samples"
    return f"field {path[0]!r}" + "".join(f"[{key!r}]" for key in path[1:])
