"""Batches as torch tensors."""

from typing import Any

from batchloom.columns.forms import is_tensor_type, to_numpy
from batchloom.frameworks.extras import framework
from batchloom.frameworks.handover import Handover, each_leaf, is_extended


class ToTorch(Handover):
    """On the host, sharing the batch's memory."""

    name = "torch"

    def __init__(self) -> None:
        self.array = framework("torch", "to='torch'").from_numpy  # type: ignore[method-assign]

    def foreign(self, value: Any) -> Any:
        import torch

        if is_tensor_type(type(value)):
            return value
        array = to_numpy(value)[0]
        if not is_extended(array.dtype):
            return super().foreign(value)
        if not hasattr(torch, array.dtype.name):
            raise self.lacks(array.dtype)
        return super().foreign(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

    def __reduce__(self) -> tuple[Any, ...]:
        return ToTorch, ()


class ToDevice(ToTorch):
    """On `device`. For CUDA that is through pinned memory, on a stream of its own."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        import torch

        try:
            self.device = torch.empty(0, device=device).device
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise ValueError(f"torch cannot use device={device!r} on this machine: {cause}") from None
        self.ahead = self.device.type != "cpu"
        self.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    def __call__(self, batch: Any) -> Any:
        import torch

        batch = super().__call__(batch)
        if self.stream is None:
            return each_leaf(self._moved, batch)
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            batch = each_leaf(self._sent, batch)
        self.stream.synchronize()
        return batch

    def arrived(self, batch: Any) -> Any:
        return batch if self.stream is None else each_leaf(self._claimed, batch)

    def _moved(self, value: Any) -> Any:
        return value.to(self.device) if hasattr(type(value), "to") else value

    def _sent(self, value: Any) -> Any:
        import torch

        if is_tensor_type(type(value)) and value.is_cpu and value.layout is torch.strided:
            return value.pin_memory().to(self.device, non_blocking=True)
        return value

    def _claimed(self, value: Any) -> Any:
        import torch

        if is_tensor_type(type(value)) and value.device == self.device and value.layout is torch.strided:
            # Or its memory could go to the next copy while the loop's kernels are still reading it.
            value.record_stream(torch.cuda.current_stream(self.device))
            return value
        return self._moved(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return ToDevice, (self.device,)
