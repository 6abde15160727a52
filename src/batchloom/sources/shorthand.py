"""The plan that a loader's sampler and batch arguments stand for."""

from collections.abc import Iterable
from typing import Any

from batchloom.blocks.stages.collate import Collate
from batchloom.order.arguments import choice
from batchloom.order.samplers import BatchSampler, RandomSampler, SequentialSampler
from batchloom.plan.node import Node, count_of
from batchloom.plan.ops.batch import LAST_BATCH, batched
from batchloom.plan.ops.shuffle import Shuffle, shuffled
from batchloom.plan.ops.slice import Slice
from batchloom.sources.generators import Generated
from batchloom.sources.replaying import Replayable
from batchloom.sources.samplers import Sampled, SampledBatches
from batchloom.sources.sequences import from_sequence, is_sequence


def any_source(data: Any) -> Node:
    """Torch's streams inherit a `__getitem__` that only raises, and may have a length."""
    streams = any(base.__name__ == "IterableDataset" for base in type(data).__mro__)
    if is_sequence(data) and not streams:
        return from_sequence(data)
    if isinstance(data, Iterable):
        return Generated(Replayable.of(data))
    fix = " For a generator function, use Dataset.from_generator()." if callable(data) else ""
    raise TypeError(f"a {type(data).__name__} is not a dataset: it is neither a sequence nor iterable.{fix}")


def loader_plan(
    plan: Node,
    batch_size: int | None,
    shuffle: bool,
    sampler: Any,
    batch_sampler: Any,
    collate_fn: Any,
    last_batch: str,
) -> Node:
    """With a sampler of either kind, `plan` is indexed and has a length."""
    choice("last_batch", last_batch, LAST_BATCH)
    if shuffle and sampler is not None:
        raise ValueError("sampler= decides the order, so it cannot be combined with shuffle=True")
    if batch_sampler is not None and (batch_size is not None or shuffle or sampler is not None):
        raise ValueError(
            "batch_sampler= decides the batches, so it cannot be combined with batch_size, shuffle or sampler"
        )
    if batch_size is None and batch_sampler is None:
        if collate_fn is not None or last_batch == "pad":
            option = "last_batch='pad'" if collate_fn is None else "collate_fn="
            raise ValueError(f"{option} needs batch_size=. If the dataset makes the batches, pass it there.")
    elif plan.traits.batched:
        raise ValueError(
            "this dataset is already batched, so the loader would make batches of batches. "
            "Leave out batch_size=, or the dataset's own batching."
        )
    if batch_sampler is not None:
        if last_batch == "pad":
            raise ValueError("last_batch='pad' needs batch_size=; a batch sampler has no full size to pad to")
        if type(batch_sampler) is not BatchSampler or batch_sampler.last_batch == "rollover":
            return SampledBatches(plan, Replayable.of(batch_sampler), Collate("batch", "keep", None, None, collate_fn))
        sampler, batch_size, last_batch = (batch_sampler.sampler, batch_sampler.batch_size, batch_sampler.last_batch)
    if shuffle:
        plan = shuffled(plan, None, None, reshuffle=True)
    elif sampler is not None:
        plan = _sampled(plan, sampler)
    return plan if batch_size is None else batched(plan, "batch", batch_size, last_batch, None, collate_fn)


def _sampled(plan: Node, sampler: Any) -> Node:
    """The library's own samplers are arithmetic."""
    if type(sampler) not in (SequentialSampler, RandomSampler):
        return Sampled(plan, Replayable.of(sampler))
    if len(sampler) > count_of(plan):
        raise IndexError(f"the sampler has {len(sampler)} indices, but the dataset has {count_of(plan)} samples")
    head = Slice(plan, stop=len(sampler))
    return Shuffle(head, sampler.seed) if type(sampler) is RandomSampler else head
