"""A drop-in for torch's DataLoader. The other names of `torch.utils.data` are here too, unchanged."""

from typing import TYPE_CHECKING, Any

from batchloom.frameworks.extras import framework

_data = framework("torch", "batchloom.torch").utils.data

from batchloom.torch.loader import DataLoader  # noqa: E402

__all__ = ["DataLoader"]

if not TYPE_CHECKING:
    __all__ = list(_data.__all__)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'batchloom.torch' has no attribute {name!r}")
    return getattr(_data, name)
