"""A TensorDataset, also inside Subsets, as columns that are gathered and never read row by row."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from torch.utils.data import default_convert

from batchloom.columns.column import GATHER_BYTES, Dense, Struct
from batchloom.columns.forms import Array
from batchloom.sources.torch_datasets import tensor_columns, valid_rows
from batchloom.torch.collation import stacks_tensors


class TensorColumns(NamedTuple):
    """Its methods give None for indices that are not `valid_rows`."""

    columns: Struct

    def batch(self, indices: Any) -> list[Any] | None:
        rows = valid_rows(indices, len(self.columns)) if type(indices) is list and indices else None
        return None if rows is None else [field.form.batch(field.gather()) for field in self._taken(rows)]

    def batches(self, indices: Any, size: int) -> Iterator[list[Any]] | None:
        """Consecutive batches of `size`, gathered many at a time."""
        rows = valid_rows(indices, len(self.columns))
        if rows is None:
            return None
        step = size * max(1, GATHER_BYTES // (size * self.columns.row_bytes()))
        whole = len(rows) - len(rows) % size
        parts = (rows[start : min(start + step, whole)] for start in range(0, whole, step))
        last = [rows[whole:]] if whole < len(rows) else []
        return chain.from_iterable(self._cut(part, min(size, len(part))) for part in chain(parts, last))

    def _cut(self, rows: Array, size: int) -> Iterator[list[Any]]:
        fields = [
            field.form.batches(iter(field.gather().reshape(len(rows) // size, size, *field.array.shape[1:])))
            for field in self._taken(rows)
        ]
        return map(list, zip(*fields, strict=True))

    def _taken(self, rows: Array) -> list[Dense]:
        return [field for field in self.columns.take(rows).fields if type(field) is Dense]


def table_of(dataset: Any, collate_fn: Any, batched: bool) -> TensorColumns | None:
    """The dataset, if no code of the user's has a part in making a batch from a list of indices."""
    columns = (
        tensor_columns(dataset) if (stacks_tensors(collate_fn) if batched else collate_fn is default_convert) else None
    )
    return None if columns is None else TensorColumns(columns)
