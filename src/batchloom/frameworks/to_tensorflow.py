"""Batches as TensorFlow tensors."""

from typing import Any

from batchloom.columns.forms import Array
from batchloom.frameworks.extras import framework
from batchloom.frameworks.handover import Handover


class ToTensorFlow(Handover):
    name = "tensorflow"

    def __init__(self, device: Any) -> None:
        tf = framework("tensorflow", "to='tensorflow'")
        self.device = None
        if device is not None:
            names = [each.name for each in tf.config.list_logical_devices()]
            wanted = str(getattr(device, "name", device)).upper().strip("/").removeprefix("DEVICE:")
            # TensorFlow itself would put tensors on the CPU in place of a device that it lacks.
            self.device = next((name for name in names if f"{name}:".startswith(f"/device:{wanted}:")), None)
            if self.device is None:
                raise ValueError(f"tensorflow cannot use device={device!r} on this machine: it has {', '.join(names)}")
            self.ahead = ":CPU:" not in self.device

    def array(self, array: Array) -> Any:
        import tensorflow as tf

        if self.device is None:
            return tf.convert_to_tensor(array)
        with tf.device(self.device):
            return tf.identity(array)
