"""Which rank this process is."""

import os
import sys
from typing import Any

from batchloom.order.arguments import whole

LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def detect() -> tuple[int, int]:
    """The rank and the world size, from a framework that is set up for several, or else from the launcher."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    for rank, world in LAUNCHERS:
        if rank in os.environ and world in os.environ:
            try:
                return checked_shard((int(os.environ[rank]), int(os.environ[world])))
            except ValueError as error:
                raise ValueError(f"the variables {rank} and {world} name no rank: {error}") from None
    return 0, 1


def checked_shard(shard: Any) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ValueError(f"shard must be (rank, world_size), 'auto' or False, not {shard!r}")
    rank, world = whole("rank", shard[0]), whole("world_size", shard[1], 1)
    if rank >= world:
        raise ValueError(f"rank {rank} is outside a world of size {world}; ranks go from 0 to {world - 1}")
    return rank, world
