"""What a loader's `shard=` means for a plan, and the ways in which that goes wrong."""

from typing import Any

from batchloom.plan.graph import nodes
from batchloom.plan.node import Node
from batchloom.plan.ops.batch import Batch
from batchloom.plan.ops.bucket import Bucket
from batchloom.plan.traps import check_same_on_every_rank, shards
from batchloom.runtime.launch import checked_shard, detect
from batchloom.runtime.ranks import Ranks
from batchloom.sources.samplers import Sampled


class Sharding:
    """Gives this process's `Ranks`. It checks what it can at once, and the rest at each call."""

    def __init__(self, plan: Node, shard: Any, seeded: bool, last_batch: str) -> None:
        self.plan, self.seeded = plan, seeded
        self.shard = shard if shard is None or shard is False or shard == "auto" else checked_shard(shard)
        self.last_batch = last_batch if last_batch == "discard" else _last_batch(plan)
        self.samplers = [each.sampler.sized for each in nodes(plan) if isinstance(each, Sampled)]
        self.parts = shards(plan)
        if self.shard and (self.parts or any(map(_is_distributed, self.samplers))):
            raise ValueError(
                "this dataset or its sampler is already sharded, so shard= would drop most of it. "
                "Remove its shard() or distributed sampler, and keep the loader's shard=."
            )
        if not seeded:
            for part in self.parts:
                check_same_on_every_rank(part)
        self()

    def __call__(self) -> Ranks:
        if self.shard is False:
            return Ranks()
        rank, world = self.shard if isinstance(self.shard, tuple) else detect()
        if self.shard is None:
            if world > 1 and not self.parts and not self.samplers:
                raise ValueError(
                    f"this process is one of {world} ranks, and without shard= each would train on all the data. "
                    "Pass shard='auto' to give each its share, or shard=False to give each everything."
                )
            return Ranks()
        if world > 1 and not self.seeded:
            check_same_on_every_rank(self.plan)
        if world > 1 and any(map(_draws_unseeded, self.samplers)):
            raise ValueError(
                "cannot shard after a sampler that draws from torch's global generator: each rank would draw its own "
                "order, so samples would be lost and repeated. Use shuffle=True or sample(), with a seed, or give the "
                "sampler a generator= that has the same seed on every rank."
            )
        return Ranks(rank, world, self.last_batch, unseeded=not self.seeded)


def _is_distributed(sampler: Any) -> bool:
    return sampler is not None and (
        getattr(sampler, "num_replicas", 1) > 1 or _is_distributed(getattr(sampler, "sampler", None))
    )


def _draws_unseeded(sampler: Any) -> bool:
    torchs = any(base.__module__ == "torch.utils.data.sampler" for base in type(sampler).__mro__)
    unseeded = torchs and getattr(sampler, "generator", True) is None
    return unseeded or (hasattr(sampler, "sampler") and _draws_unseeded(sampler.sampler))


def _last_batch(plan: Node) -> str:
    """That of the last stage that makes batches."""
    if isinstance(plan, Batch):
        return plan.stage.last_batch
    if isinstance(plan, Bucket):
        return plan.last_batch
    return _last_batch(plan.parents[0]) if plan.batched and plan.parents else "keep"
