"""Batches as JAX arrays."""

from typing import Any

from batchloom.columns.casting import checked_cast
from batchloom.columns.forms import Array
from batchloom.frameworks.extras import framework
from batchloom.frameworks.handover import Handover, Unheld


class ToJax(Handover):
    """On a device, a sharding or the default device. On a CPU an array may share the batch's memory, and keeps it."""

    name = "jax"

    def __init__(self, device: Any) -> None:
        jax = framework("jax", "to='jax'")
        self.given = device
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            try:
                device = jax.local_devices(backend=platform)[int(number or 0)]
            except (IndexError, RuntimeError, ValueError) as error:
                raise ValueError(f"jax cannot use device={device!r} on this machine: {error}") from None
        elif not (device is None or isinstance(device, jax.Device | jax.sharding.Sharding)):
            raise TypeError(f"for jax, device= is a Device, a Sharding or a name such as 'gpu:0', not {device!r}")
        self.device = device
        devices = () if device is None else getattr(device, "device_set", (device,))
        self.ahead = any(each.platform != "cpu" for each in devices)

    def array(self, array: Array) -> Any:
        import jax

        try:
            array = checked_cast(array, jax.dtypes.canonicalize_dtype(array.dtype))
        except ValueError as error:
            fix = "Set JAX_ENABLE_X64=1, or make the values smaller with map()"
            raise Unheld(ValueError, f"it narrows {array.dtype}, and {error}", fix) from None
        try:
            if getattr(self.device, "is_fully_addressable", True):
                made = jax.device_put(array, self.device)
            else:
                made = jax.make_array_from_process_local_data(self.device, array)
        except ValueError as error:
            raise Unheld(ValueError, str(error), "For batches of one size, use last_batch='pad' or 'discard'") from None
        return made.block_until_ready() if self.ahead else made

    def __reduce__(self) -> tuple[Any, ...]:
        return ToJax, (self.given,)
