"""What torch's loader does for a DataPipe: it seeds the shuffles alike everywhere, and shards by rank and worker."""

from functools import partial
from typing import Any

import torch
from torch.utils.data import IterDataPipe, MapDataPipe, dataloader, graph_settings


def shared_seed(loader: Any) -> int:
    """Drawn on each rank, and that of rank 0 on all."""
    if not isinstance(loader.dataset, IterDataPipe):
        return 0
    distributed = torch.distributed
    if loader._group is None and distributed.is_available() and distributed.is_initialized():
        loader._group = distributed.new_group(backend="gloo")
    return dataloader._share_dist_seed(loader.generator, loader._group)


def seed(dataset: Any, number: int) -> None:
    if isinstance(dataset, IterDataPipe):
        graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(number))


def shard(dataset: Any) -> None:
    if isinstance(dataset, IterDataPipe | MapDataPipe):
        graph_settings.apply_sharding(dataset, *dataloader._get_distributed_settings())


def worker_init_fn(loader: Any) -> Any:
    if isinstance(loader.dataset, IterDataPipe | MapDataPipe):
        return partial(
            dataloader._sharding_worker_init_fn, loader.worker_init_fn, *dataloader._get_distributed_settings()
        )
    return loader.worker_init_fn
