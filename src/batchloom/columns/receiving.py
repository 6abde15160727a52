"""Taking samples from a generator, which may reuse its buffers, straight into columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct, slices
from batchloom.columns.forms import PYTHON
from batchloom.columns.kernels import offsets_of
from batchloom.columns.layout import Layout
from batchloom.columns.snapshot import snapshot
from batchloom.columns.stacking import PYTHON_DTYPES


class DictReceiver:
    """Dicts like `example`. Their lists of numbers are appended to one list a field, in place of a copy of each."""

    def __init__(self, example: dict[Any, Any]) -> None:
        self.keys, self.count = list(example), 0
        self.fields: list[tuple[Any, type | None, list[Any], list[int]]] = [
            (key, _number_type(value), [], []) for key, value in example.items()
        ]

    @staticmethod
    def suit(example: Any) -> bool:
        return type(example) is dict and any(map(_number_type, example.values()))

    def take(self, samples: Iterator[Any]) -> list[Any]:
        """Take all, or stop at the first that is unlike the example and return a copy of it in a list."""
        keys, fields, count = self.keys, self.fields, 0
        try:
            for sample in samples:
                if type(sample) is not dict or [*sample] != keys:
                    return [snapshot(sample)]
                for key, kind, values, lengths in fields:
                    value = sample[key]
                    if kind is None:
                        values.append(snapshot(value))
                        continue
                    if type(value) is not list or not value:  # an empty list has no dtype
                        return [snapshot(sample)]
                    for number in value:
                        if type(number) is not kind:
                            return [snapshot(sample)]
                    values += value
                    lengths.append(len(value))
                count += 1
        finally:
            self.count += count
        return []

    def column(self) -> Column:
        count = self.count
        fields = [
            Objects(values[:count]) if kind is None else _runs(kind, values, lengths[:count])
            for _, kind, values, lengths in self.fields
        ]
        return Struct(Layout(dict, tuple(self.keys)), fields, count)


def _number_type(value: Any) -> type | None:
    return type(value[0]) if type(value) is list and value and type(value[0]) in PYTHON_DTYPES else None


def _runs(kind: type, values: list[Any], lengths: list[int]) -> Column:
    try:
        array: Any = np.fromiter(values, PYTHON_DTYPES[kind], sum(lengths))
    except OverflowError:
        return Objects([values[run] for run in slices(offsets_of(np.array(lengths)).tolist())])
    if lengths.count(lengths[0]) == len(lengths):
        return Dense(array.reshape(len(lengths), -1), PYTHON, owned=True)
    return Jagged.packed(array, np.array(lengths), PYTHON)
