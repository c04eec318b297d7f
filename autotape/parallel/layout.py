"""Where the values of a parallel device's tensors lie, and how they get there.

A parallel value is one array whose first dimension holds this process's components, each on its
device. A plain value is an ordinary array, with copies on the devices that have used it.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS_NAME = "autotape_devices"


class Layout:
    def __init__(self, devices: Sequence[Any]) -> None:
        self.devices = tuple(devices)
        process = jax.process_index()
        self.local_indices = [i for i, d in enumerate(devices) if d.process_index == process]
        self.local_devices = tuple(devices[i] for i in self.local_indices)
        mesh = Mesh(np.array(self.local_devices), (AXIS_NAME,))
        self._split = NamedSharding(mesh, PartitionSpec(AXIS_NAME))
        self._repeated = NamedSharding(mesh, PartitionSpec())
        self._copies: dict[int, tuple[weakref.ref, Any]] = {}  # By the id of a live plain value

    def names(self) -> list[str]:
        """Of the local devices; short if all the devices share a process."""
        short = [f"{device.platform}:{device.id}" for device in self.local_devices]
        if self.local_devices == self.devices:
            return short
        return [f"process:{jax.process_index()}/{name}" for name in short]

    def stacked(self, components: Sequence[Any]) -> Any:
        """The parallel value of one array for each local device."""
        parts = [
            jax.device_put(x, device)[None]
            for x, device in zip(components, self.local_devices, strict=True)
        ]
        shape = (len(parts), *parts[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, self._split, parts)

    def rows(self, array: Any) -> Any:
        """The parallel value of an array that has one row for each device of every process."""
        if self.local_devices != self.devices:
            array = array[np.array(self.local_indices)]
        return jax.device_put(array, self._split)

    def components(self, value: Any) -> list[Any]:
        """Each local component of a parallel value, on its device."""
        if not value.size:  # JAX does not keep an empty array split.
            empty = np.zeros(value.shape[1:], value.dtype)
            return [jax.device_put(empty, device) for device in self.local_devices]
        shards = {shard.device: shard.data for shard in value.addressable_shards}
        return [jax.lax.squeeze(shards[device], (0,)) for device in self.local_devices]

    def repeated(self, value: Any) -> Any:
        """A plain value on every local device. The copies are kept for as long as it lives."""
        if not isinstance(value, jax.Array):
            return value
        known = self._copies.get(id(value))
        return known[1] if known else self._keep(value, jax.device_put(value, self._repeated))

    def plain(self, repeated: Any, device: Any) -> Any:
        """A value that is the same on every local device, as an ordinary array on `device`."""
        held = device in self.local_devices
        shards = repeated.addressable_shards
        source = next(shard.data for shard in shards if shard.device == device or not held)
        if held:
            # A new object on the same buffer: `repeated` holds its shards, so they would never die.
            value = jax.make_array_from_single_device_arrays(
                source.shape, source.sharding, [source]
            )
        else:
            value = jax.device_put(source, device)
        self._keep(value, repeated)
        return value

    def _keep(self, value: Any, repeated: Any) -> Any:
        key, copies = id(value), self._copies
        if len(self.local_devices) > 1:
            copies[key] = weakref.ref(value, lambda _: copies.pop(key, None)), repeated
        return repeated

    def component_index(self) -> Any:
        """Inside a program: the number of the component, among those of all processes."""
        index = jax.lax.axis_index(AXIS_NAME)
        if jax.lax.axis_size(AXIS_NAME) == len(self.devices):
            return index
        return jax.numpy.array(self.local_indices, np.int32)[index]
