"""What a loader's `shard=` means for a plan, and the ways in which that goes wrong."""

from typing import Any

from batchloom.plan.node import Batching, Node
from batchloom.plan.traps import check_same_on_every_rank, shares
from batchloom.runtime.launch import checked_shard, detect
from batchloom.runtime.ranks import Ranks


class Sharding:
    """Gives this process's `Ranks`. It checks what it can at once, and the rest at each call."""

    def __init__(self, plan: Node, shard: Any, seeded: bool, last_batch: str) -> None:
        self.plan, self.seeded, self.parts = plan, seeded, shares(plan)
        self.shard = shard if shard is None or shard is False or shard == "auto" else checked_shard(shard)
        self.last_batch = last_batch if last_batch == "discard" else _last_batch(plan)
        if self.shard and self.parts:
            raise ValueError(
                "this dataset or its sampler is already sharded, so shard= would drop most of it. "
                "Remove its shard() or distributed sampler, and keep the loader's shard=."
            )
        for part in self.parts:
            check_same_on_every_rank(part.parents[0], seeded)
        self()

    def __call__(self) -> Ranks:
        if self.shard is False:
            return Ranks()
        rank, world = self.shard if isinstance(self.shard, tuple) else detect()
        if self.shard is None:
            if world > 1 and not self.parts:
                raise ValueError(
                    f"this process is one of {world} ranks, and without shard= each would train on all the data. "
                    "Pass shard='auto' to give each its share, or shard=False if each is to have all that its "
                    "dataset and sampler give."
                )
            return Ranks()
        if world > 1:
            check_same_on_every_rank(self.plan, self.seeded)
        return Ranks(rank, world, self.last_batch, unseeded=not self.seeded)


def _last_batch(plan: Node) -> str:
    """That of the last stage that makes batches."""
    if isinstance(plan, Batching):
        return plan.collate.last_batch
    return _last_batch(plan.parents[0]) if plan.traits.batched else "keep"
