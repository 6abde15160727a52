"""A drop-in for torch's DataLoader. The other names of `torch.utils.data` are here too, unchanged."""

from typing import TYPE_CHECKING, Any

from batchloom.frameworks.extras import framework

_data = framework("torch", "batchloom.torch").utils.data

from batchloom.torch.accelerating import prepare  # noqa: E402
from batchloom.torch.loader import DataLoader  # noqa: E402

__all__ = ["DataLoader", "prepare"]

if not TYPE_CHECKING:
    __all__ = [*_data.__all__, "prepare"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'batchloom.torch' has no attribute {name!r}")
    return getattr(_data, name)
