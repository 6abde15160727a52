"""Fast, exactly resumable batches for training loops, in any framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from batchloom.blocks.waiting import StallWarning
from batchloom.columns.collators import Collator, collate, pad_sequence
from batchloom.columns.failure import Failure
from batchloom.columns.pad import AsList, Pad, Ragged
from batchloom.dataiter import DataBatch, DataIter
from batchloom.dataset import ArrayDataset, Dataset
from batchloom.loader import DataLoader
from batchloom.order.samplers import BatchSampler, RandomSampler, SequentialSampler
from batchloom.plan.tracing import Origin
from batchloom.runtime.meter import Stats
from batchloom.runtime.spec import Spec

if TYPE_CHECKING:
    from batchloom import vision
    from batchloom.images import ImageFolderDataset
    from batchloom.readers import (
        read,
        read_arrow,
        read_csv,
        read_json,
        read_npy,
        read_parquet,
        read_recordio,
        read_tar,
        read_text,
        read_tfrecord,
    )

__version__ = "0.1.0"
__all__ = [
    "ArrayDataset",
    "AsList",
    "BatchSampler",
    "Collator",
    "DataBatch",
    "DataIter",
    "DataLoader",
    "Dataset",
    "Failure",
    "ImageFolderDataset",
    "Origin",
    "Pad",
    "Ragged",
    "RandomSampler",
    "SequentialSampler",
    "Spec",
    "StallWarning",
    "Stats",
    "collate",
    "pad_sequence",
    "read",
    "read_arrow",
    "read_csv",
    "read_json",
    "read_npy",
    "read_parquet",
    "read_recordio",
    "read_tar",
    "read_text",
    "read_tfrecord",
    "vision",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Images and files need heavy libraries, so they are imported on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'batchloom' has no attribute {name!r}")
        if name == "vision":
            return import_module("batchloom.vision")
        return getattr(import_module("batchloom.readers" if name.startswith("read") else "batchloom.images"), name)

    def __dir__() -> list[str]:
        return __all__
