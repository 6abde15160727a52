"""What a workload or a measurement is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.harness.environments import OWN

OURS, PEER, BY_HAND = "batchloom", "peer", "by hand"


@dataclass(frozen=True)
class Library:
    """Something that loads data: where it is installed, and what to import before the clock starts."""

    name: str
    environment: str
    imports: tuple = ()
    group: str = PEER

    def side(self, function, form=None, *, rows=None, group=None):
        name = f"{self.name}, {form}" if form else self.name
        return Side(name, self, function, rows, group or self.group)


@dataclass(frozen=True)
class Side:
    """One way to do a job with one library. `rows` overrides the workload's, for another layout of batch."""

    name: str
    library: Library
    function: Callable
    rows: Callable | None
    group: str


@dataclass(frozen=True)
class Workload:
    """A job that every side does and is timed on.

    `data(size)` makes the same input in every environment. A side's `function(data)` returns an iterable of
    batches, one epoch for each pass. `rows(batch)` gives the content of each sample as bytes. `targets` maps
    a group of sides to the least ratio of batchloom's rate to the fastest of that group.
    """

    name: str
    summary: str
    data: Callable
    size: int
    rows: Callable
    sides: list
    targets: dict
    unit: str = "samples"


@dataclass(frozen=True)
class Measurement:
    """Figures held against bounds. A side's `function(size)` yields what `figure` returns."""

    name: str
    size: int
    sides: list


def figure(label, value, unit="", *, at_most=None, at_least=None):
    return {"label": label, "value": float(value), "unit": unit, "at_most": at_most, "at_least": at_least}


@dataclass(frozen=True)
class Epochs:
    """Makes an iterable of many passes out of a function that gives one."""

    epoch: Callable

    def __iter__(self):
        return iter(self.epoch())


BATCHLOOM = Library("batchloom", OWN, ("batchloom",), OURS)
NUMPY = Library("NumPy", OWN, group=BY_HAND)
TORCH = Library("torch", "torch", ("torch.utils.data",))
TENSORFLOW = Library("tf.data", "tensorflow", ("tensorflow",))
MXNET = Library("MXNet", "mxnet", ("mxnet",))
GRAIN = Library("Grain", "grain", ("grain",))
DATASETS = Library("datasets", "huggingface", ("datasets", "torch"))
TRL = Library("TRL", "huggingface", ("datasets", "trl.data_utils"))
