"""Fast, exactly resumable batches for training loops, in any framework."""

from batchloom.columns.collators import Collator, collate, pad_sequence
from batchloom.columns.failure import Failure
from batchloom.columns.pad import AsList, Pad, Ragged
from batchloom.dataiter import DataBatch, DataIter
from batchloom.dataset import ArrayDataset, Dataset
from batchloom.loader import DataLoader
from batchloom.order.samplers import BatchSampler, RandomSampler, SequentialSampler
from batchloom.runtime.runner import StallWarning
from batchloom.runtime.spec import Spec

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
    "Pad",
    "Ragged",
    "RandomSampler",
    "SequentialSampler",
    "Spec",
    "StallWarning",
    "collate",
    "pad_sequence",
]
