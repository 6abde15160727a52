"""What users see of a column's values, which are always NumPy arrays inside."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchloom.columns.layout import by_type

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Form:
    """Samples and batches are NumPy arrays."""

    def samples(self, array: Array) -> Iterable[Any]:
        return array

    def sample(self, array: Array) -> Any:
        return array

    def batches(self, arrays: Iterator[Array]) -> Iterator[Any]:
        return arrays

    def batch(self, array: Array) -> Any:
        return array

    def constant(self, value: Any) -> Any:
        """`value` as the inner array holds it."""
        return value

    def plain(self) -> "Form":
        """The form for an array of another dtype that goes with this one, such as a mask."""
        return NUMPY


@dataclass(frozen=True)
class PythonForm(Form):
    """Samples are Python numbers and lists of them; batches are NumPy arrays."""

    def samples(self, array: Array) -> Iterable[Any]:
        return list(array.tolist())

    def sample(self, array: Array) -> Any:
        return array.tolist()


@dataclass(frozen=True)
class TensorForm(Form):
    """Samples and batches are torch tensors. A `dtype` that NumPy lacks is held as integers of its size."""

    device: Any
    dtype: Any = None

    def samples(self, array: Array) -> Iterable[Any]:
        return list(self.batch(array).unbind())

    def sample(self, array: Array) -> Any:
        return self.batch(array)

    def batches(self, arrays: Iterator[Array]) -> Iterator[Any]:
        import torch

        return map(torch.from_numpy if self.dtype is None and self.device is None else self.batch, arrays)

    def batch(self, array: Array) -> Any:
        import torch

        tensor = torch.from_numpy(array)
        if self.dtype is not None:
            tensor = tensor.view(self.dtype)
        return tensor if self.device is None else tensor.to(self.device)

    def constant(self, value: Any) -> Any:
        import torch

        return value if self.dtype is None else from_tensor(torch.tensor(value, dtype=self.dtype))[0].item()

    def plain(self) -> Form:
        return TensorForm(self.device)


NUMPY = Form()
PYTHON = PythonForm()
TENSOR = TensorForm(None)


@by_type
def is_tensor_type(kind: type) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(kind, torch.Tensor)


@by_type
def is_array_type(kind: type) -> bool:
    """Whether values of this type are arrays of NumPy, torch, JAX, TensorFlow, pandas or the like."""
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def is_plain_tensor(value: Any) -> bool:
    """Whether it is a torch tensor about which its values and its dtype say everything."""
    torch = sys.modules["torch"]
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_quantized or value.is_nested)
    )


def from_tensor(tensor: Any) -> tuple[Array, Form]:
    import torch

    if tensor.layout is not torch.strided:
        raise TypeError(
            f"a tensor of layout {tensor.layout} is no array. Use to_dense(), or batch it with a collate_fn."
        )
    device = None if tensor.is_cpu else tensor.device
    try:
        return tensor.numpy(force=True), TENSOR if device is None else TensorForm(device)
    except TypeError:
        bits = getattr(torch, f"int{8 * tensor.element_size()}")
        return tensor.detach().view(bits).numpy(force=True), TensorForm(device, tensor.dtype)


def to_numpy(value: Any) -> tuple[Array, Form]:
    """An array of any library, without a copy where that is possible, and the form that brings it back."""
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass its .filled() and its .mask as two fields")
    if is_tensor_type(type(value)):
        return from_tensor(value)
    if hasattr(type(value), "hasnans") and not isinstance(value.dtype, np.dtype) and value.dtype.kind != "f":
        if value.hasnans:  # pandas would round integers to floats, and put NaN among text
            return np.where(value.isna(), None, np.asarray(value.astype(object))), NUMPY  # type: ignore[call-overload]
    return np.asarray(value), NUMPY
