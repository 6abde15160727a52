"""What a loader's `to=` and `device=` mean."""

from typing import Any

from batchloom.frameworks.handover import Handover
from batchloom.frameworks.to_jax import ToJax
from batchloom.frameworks.to_tensorflow import ToTensorFlow
from batchloom.frameworks.to_torch import ToDevice, ToTorch
from batchloom.order.arguments import choice


def handover(to: str | None, device: Any) -> Handover | None:
    if to is not None:
        choice("to", to, ("numpy", "torch", "jax", "tensorflow"))
    if to == "torch":
        return ToTorch() if device is None else ToDevice(device)
    if to == "jax":
        return ToJax(device)
    if to == "tensorflow":
        return ToTensorFlow(device)
    if device is not None:
        raise ValueError("device= needs a framework to copy with. Pass to='torch', to='jax' or to='tensorflow'.")
    return None if to is None else Handover()
