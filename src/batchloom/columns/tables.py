"""Between columns and the trees of arrays and lists that users hand over or receive."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from batchloom.columns import memory
from batchloom.columns.column import Column, Dense, Jagged, Objects, Promoted, Struct
from batchloom.columns.forms import PYTHON, is_array_type, is_tensor_type, to_numpy
from batchloom.columns.gaps import Gapped, as_batched, loosened, with_missing
from batchloom.columns.layout import Path, field_name, layout_of
from batchloom.columns.pad import Ragged
from batchloom.columns.snapshot import snapshot
from batchloom.columns.stacking import NUMBERS, PYTHON_DTYPES, split, stack, stack_lists

REFERENCED_BYTES = 1 << 16
"""Arrays in a list that are this large stay where they are: stacking would double the memory for little gain."""


def from_tree(tree: Any, *, source: bool, path: Path = ()) -> Column:
    """The column whose rows run along the first axis of every leaf.

    A `source` refers to its arrays, and gives a list of mixed numbers one dtype. Anything else is a
    function's result, whose buffers may be reused and whose rows must not affect each other.
    """
    if isinstance(tree, Ragged):
        (values, form), offsets = to_numpy(tree.values), to_numpy(tree.offsets)[0].astype(np.int64)
        return Jagged(np.array(values, order="C", copy=not source or None), offsets[:-1], np.diff(offsets), form)
    if hasattr(tree, "columns") and hasattr(tree, "iloc"):
        if tree.columns.has_duplicates:  # of a pandas frame
            name = tree.columns[tree.columns.duplicated()][0]
            raise ValueError(f"the frame has several columns named {name!r}. Rename them.")
        tree = {name: tree[name] for name in tree.columns}
    if (layout := layout_of(tree)) is not None:
        pairs = zip(layout.keys, layout.values(tree), strict=True)
        fields = [from_tree(value, source=source, path=(*path, key)) for key, value in pairs]
        if not fields:
            raise ValueError(f"{field_name(path) if path else 'the data'} holds no arrays")
        for key, field in zip(layout.keys, fields, strict=True):
            if len(field) != len(fields[0]):
                raise ValueError(
                    f"{field_name((*path, key))} has {len(field)} rows, but "
                    f"{field_name((*path, layout.keys[0]))} has {len(fields[0])}. All must have the same length."
                )
        return Struct(layout, fields, len(fields[0]))
    if isinstance(tree, range):
        return Dense(np.arange(tree.start, tree.stop, tree.step), PYTHON)
    if is_array_type(type(tree)):
        array, form = to_numpy(tree)
        if array.ndim == 1 and array.dtype == object:
            return from_samples(array.tolist(), source=source)
        if array.ndim:
            return Dense(array, form) if source else Dense(np.array(array, order="C"), form, owned=True)
    elif isinstance(tree, Sequence) and not isinstance(tree, str | bytes):
        return from_samples(list(tree), source=source)
    what = field_name(path) if path else "the data"
    raise TypeError(f"{what} must be an array or a list with one row for each sample, not a {type(tree).__name__}")


def from_samples(items: Sequence[Any], *, source: bool = False, kept: bool = True) -> Column:
    """The most compact column that gives back exactly these samples."""
    kinds = set(map(type, items))
    if kinds <= {str, bytes, type(None)}:
        return Dense(np.fromiter(items, object, len(items)))
    if type(None) in kinds and all(issubclass(kind, NUMBERS) for kind in kinds - {type(None)}):
        present = from_samples([item for item in items if item is not None], source=source)
        if isinstance(gapped := with_missing(present, np.array([item is not None for item in items])), Gapped):
            return gapped if source else loosened(gapped)
    column = Objects(items, kept)
    if len(kinds) == 1 and (layout := layout_of(items[0])) is not None:
        if not layout.is_mapping or len(set(map(tuple, items))) == 1:
            try:
                fields = split(column)
            except (KeyError, TypeError):
                return Objects([snapshot(item) for item in items], kept)
            assert isinstance(fields, Struct)
            parts = [from_samples(field.items, source=source) for field in fields.fields]  # type: ignore[attr-defined]
            return Struct(layout, parts, len(items))
    elif memory.weight(items[0]) >= REFERENCED_BYTES and all(map(is_array_type, kinds)):
        return column if source else Objects([snapshot(item) for item in items], kept)
    elif not any(map(layout_of, {type(item): item for item in items}.values() if len(kinds) > 1 else ())):
        stacked = stack_lists(items, exact=True) if kinds == {list} else None
        exact = stacked is not None or (kinds != {list} and uniform(items, kinds))
        if exact or source:
            stacked = stack(column) if stacked is None else stacked
            if isinstance(stacked, Jagged) or (isinstance(stacked, Dense) and stacked.array.dtype != object):
                if isinstance(stacked, Dense):
                    stacked.owned = False
                return stacked if exact else Promoted(Objects([snapshot(item) for item in items], kept), stacked)
    return Objects([snapshot(item) for item in items], kept)


def uniform(items: Sequence[Any], kinds: set[type]) -> bool:
    """Whether one array can hold the items and forget nothing about any."""
    if len(kinds) > 1:
        return False
    kind = type(items[0])
    if kind is np.ndarray or is_tensor_type(kind):
        traits = {(item.dtype, item.ndim) for item in items}
        return len(traits) == 1 and (kind is not np.ndarray or items[0].ndim > 0)
    while kinds == {list}:
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))
    if kind is list:
        return len(kinds) <= 1 and kinds <= PYTHON_DTYPES.keys()
    return kind in PYTHON_DTYPES or issubclass(kind, np.number | np.bool_)


def to_tree(column: Column) -> Any:
    """What a batched function receives: arrays for numbers, and lists for text, objects and uneven rows."""
    given = column
    if isinstance(column := as_batched(column), Objects):
        column = stack(column)
    if isinstance(column, Struct):
        return column.layout.build([to_tree(field) for field in column.fields])
    if not isinstance(column, Dense):
        return list(given.samples())
    array = column.gather()
    return array.tolist() if array.dtype.kind in "OUT" else column.form.batch(array)
