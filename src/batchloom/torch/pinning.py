"""`pin_memory=True`."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from batchloom.columns.failure import Failure


def pins(loader: Any) -> bool:
    if not loader.pin_memory:
        return False
    if torch.accelerator.is_available() and torch.accelerator.current_accelerator().type != "mps":
        return True
    warnings.warn("'pin_memory' argument is set as true but no accelerator is found that can use it.", stacklevel=4)
    return False


def pinned(batch: Any) -> Any:
    try:
        return batch if type(batch) is Failure else pin_memory(batch)
    except Exception as error:
        return Failure(error, "pin_memory", -1, f"a batch of type {type(batch).__name__}")


def pinning_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "batchloom-pin", _settle, (torch.accelerator.current_device_index(),))


def _settle(device: int) -> None:
    torch.set_num_threads(1)  # for this thread, whose copies would take every core
    torch.accelerator.set_device_index(device)  # a new thread would claim device 0
