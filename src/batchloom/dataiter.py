"""MXNet's older iterator interface."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from batchloom.columns.forms import to_numpy
from batchloom.columns.layout import layout_of
from batchloom.loader import DataLoader


class DataBatch(NamedTuple):
    """Lists of arrays, and the number of rows at the end of each that only fill the batch."""

    data: list[Any]
    label: list[Any]
    pad: int


class DataIter:
    """A loader as an iterator of `DataBatch`, which `reset()` takes to the next epoch.

    The label is the last field of a tuple, or a dict's "label" or "labels", unless `label` lists others.

    >>> batch = next(DataIter(DataLoader([(1, 7), (2, 8)], batch_size=2)))
    >>> batch.data, batch.label
    ([array([1, 2])], [array([7, 8])])
    """

    def __init__(self, loader: DataLoader, label: Sequence[Hashable] | None = None) -> None:
        self.loader, self.batch_size = loader, loader.batch_size
        self._label = [label] if isinstance(label, str | int) else label
        self.reset()

    def reset(self) -> None:
        self._batches: Iterator[Any] = iter(self.loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        batch, pad = next(self._batches), 0
        layout = layout_of(batch)
        if layout is None:
            return DataBatch([batch], [], 0)
        fields = dict(zip(layout.keys, layout.values(batch), strict=True))
        if self.loader.marks_valid:
            valid = fields.pop("valid" if layout.is_mapping else layout.keys[-1])
            invalid = ~to_numpy(valid)[0]
            pad = int(invalid.sum())
            if invalid[: len(invalid) - pad].any():  # a skipped sample's row joins those at the end
                fields = {key: field[invalid.argsort(stable=True)] for key, field in fields.items()}
        if self._label is not None:
            keys = [layout.keys[layout.position(key)] for key in self._label]
        elif issubclass(layout.kind, tuple):
            keys = list(fields)[1:][-1:]
        else:
            keys = [key for key in fields if key in ("label", "labels")]
        label = [fields.pop(key) for key in keys]
        return DataBatch(list(fields.values()), label, pad)

    next = __next__
