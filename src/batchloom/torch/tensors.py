"""A TensorDataset, also inside Subsets, as columns that are gathered and never read row by row."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, default_convert

from batchloom.columns.column import Dense, Struct
from batchloom.plan.ops.batch import batched
from batchloom.plan.ops.select import Select
from batchloom.runtime.passes import Pass
from batchloom.runtime.state import Place
from batchloom.sources.arrays import Arrays
from batchloom.sources.torch_datasets import tensor_columns, valid_rows
from batchloom.torch.collation import stacks_tensors


class TensorColumns(NamedTuple):
    """Its methods give None for indices that are not `valid_rows`."""

    columns: Struct

    def batch(self, indices: Any) -> list[Any] | None:
        rows = valid_rows(indices, len(self.columns)) if type(indices) is list and indices else None
        if rows is None:
            return None
        return [field.form.batch(field.gather()) for field in self.columns.take(rows).fields if type(field) is Dense]

    def batches(self, indices: Any, size: int) -> Iterator[list[Any]] | None:
        rows = valid_rows(indices, len(self.columns))
        if rows is None:
            return None
        plan = batched(Select(Arrays(self.columns), rows), "batch", size, "keep", None, None)
        return map(list, Pass(plan, Place()).untimed())


def table_of(loader: Any) -> TensorColumns | None:
    """The loader's dataset, if no code of the user's has a part in making its batches."""
    if loader.batch_sampler is None:
        plain = loader.collate_fn is default_convert and type(loader.sampler) is BatchSampler
    else:
        plain = stacks_tensors(loader.collate_fn)
    columns = tensor_columns(loader.dataset) if plain else None
    return None if columns is None else TensorColumns(columns)
