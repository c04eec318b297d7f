"""The parallel device."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import mirrored
from autotape.ops.arguments import integers, one_axis
from autotape.ops.random.generator import Generator, default_rng
from autotape.ops.shaping.joining import stack
from autotape.parallel import cluster, collectives
from autotape.parallel.axis import ParallelAxis
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


class ParallelDevice:
    """Several devices that run the same ops, each on its own component of every parallel tensor.

    An op with a parallel operand has a parallel result, and its plain operands are broadcast.
    Every method takes a nest wherever it takes a tensor.

    Args:
        devices: JAX devices of one platform; by default `jax.devices()`, of all processes.

    >>> device = at.ParallelDevice()
    >>> device.all_mean(2 * device.replicate(1.5)).item()
    3.0
    """

    def __init__(self, devices: Iterable[Any] | None = None) -> None:
        self._axis = ParallelAxis(self, _checked_devices(devices))

    @property
    def devices(self) -> tuple[Any, ...]:
        """The JAX devices, in the order of the components."""
        return self._axis.layout.devices

    @property
    def local_devices(self) -> tuple[Any, ...]:
        """Those of `devices` that belong to this process."""
        return self._axis.layout.local_devices

    @property
    def device_ids(self) -> Tensor:
        """A parallel int32 scalar: each component's number, from 0."""
        return collectives.device_ids(self._axis)

    def __len__(self) -> int:
        return self._axis.size

    def __repr__(self) -> str:
        return f"ParallelDevice({list(self.devices)})"

    def __deepcopy__(self, memo: dict) -> "ParallelDevice":
        return self  # The copy of a model must still accept this device's tensors.

    def pack(self, components: Sequence[Any]) -> Any:
        """A parallel tensor of one tensor for each device, or a nest of them from like nests.

        With several processes, give either this process's own components or all of them.
        """
        try:
            components = list(components)
        except TypeError:
            raise InvalidArgumentError(
                f"pack needs a list with one component for each device, but got {components!r}."
            ) from None
        if len(components) not in (len(self), len(self.local_devices)):
            raise InvalidArgumentError(
                f"pack expected {len(self.local_devices)} components, one for each device, but got "
                f"{len(components)}. Use shard to split one tensor, or replicate to repeat it."
            )
        structure: Any = jax.tree.structure(components[0], _is_number_list)
        requirement = "The components must be nests of one structure"
        leaves = [mirrored(structure, component, requirement) for component in components]
        return structure.unflatten(map(self._packed, zip(*leaves, strict=True)))

    def _packed(self, components: Sequence[Any]) -> Tensor:
        tensors = [_plain("pack", to_tensor(component)) for component in components]
        if len({(x.shape, x.dtype) for x in tensors}) > 1:
            raise InvalidArgumentError(
                "pack needs components of one shape and dtype, but got "
                f"{[spec_of(x) for x in tensors]}. Pad or cast them."
            )
        return collectives.pack(tensors, self._axis)

    def unpack(self, t: Any) -> list[Any]:
        """This process's components, each on its device. A plain tensor gives a copy for each."""
        leaves, structure = jax.tree.flatten(t, _is_number_list)
        columns = [collectives.unpack(to_tensor(leaf), self._axis) for leaf in leaves]
        return [
            jax.tree.unflatten(structure, [column[number] for column in columns])
            for number in range(len(self.local_devices))
        ]

    def replicate(self, t: Any) -> Any:
        """A parallel tensor with a copy of `t` on each device. A parallel `t` is kept."""
        return _each(self._axis.spread, t)

    def shard(self, t: Any, axis: int = 0) -> Any:
        """Splits `t` along `axis` into equal parts, one for each device of every process."""

        def sharded(x: Tensor) -> Tensor:
            along = self._divisible("shard", _plain("shard", x), axis)
            return collectives.shard(x, self._axis, along)

        return _each(sharded, t)

    def all_sum(self, t: Any) -> Any:
        """The sum of the components, as a plain tensor."""
        return _each(lambda x: collectives.all_sum(x, self._axis), t)

    def all_mean(self, t: Any) -> Any:
        """The mean of the components, as a plain tensor."""
        return _each(lambda x: collectives.all_mean(x, self._axis), t)

    def all_max(self, t: Any) -> Any:
        """The components' elementwise maximum, as a plain tensor. Ties share the gradient."""
        return _each(lambda x: collectives.all_max(x, self._axis), t)

    def all_gather(self, t: Any, axis: int = 0) -> Any:
        """The components concatenated along `axis`, as a plain tensor. Scalars give a vector."""

        def gathered(x: Tensor) -> Tensor:
            x = x if x.ndim else x[None]
            return collectives.all_gather(x, self._axis, one_axis("all_gather", axis, x.ndim))

        return _each(gathered, t)

    def sum_scatter(self, t: Any, axis: int = 0) -> Any:
        """`shard(all_sum(t), axis)`, with each device receiving only its own part."""

        def scattered(x: Tensor) -> Tensor:
            return collectives.sum_scatter(x, self._axis, self._divisible("sum_scatter", x, axis))

        return _each(scattered, t)

    def permute(self, t: Any, source_target_pairs: Iterable[Sequence[int]]) -> Any:
        """Sends component `source` to device `target`. A device that is sent nothing gets zeros."""
        given = source_target_pairs
        pairs: Any = (
            [integers("permute", p) for p in given] if isinstance(given, Iterable) else [()]
        )
        if not all(len(pair) == 2 and 0 <= min(pair) <= max(pair) < len(self) for pair in pairs):
            raise InvalidArgumentError(
                f"permute got {given!r}. Give (source, target) pairs from 0 to {len(self) - 1}."
            )
        if any(len(set(ends)) < len(pairs) for ends in zip(*pairs, strict=True)):
            raise InvalidArgumentError(
                f"permute got {pairs}, which repeats a source or a target. Name each at most once."
            )
        return _each(lambda x: collectives.permute(x, self._axis, tuple(sorted(pairs))), t)

    def default_rng(self, seed: Any = None) -> Generator:
        """A Generator whose draws are parallel, with an independent stream on each device.

        Component `i` draws what `at.random.default_rng(seed).spawn(len(self))[i]` would.
        """
        children = default_rng(seed).spawn(len(self))
        children[0].state.assign(self.shard(stack([child.state for child in children]))[0])
        return children[0]

    def _divisible(self, name: str, x: Tensor, axis: int) -> int:
        axis = one_axis(name, axis, x.ndim)
        if x.shape[axis] % len(self):
            raise InvalidArgumentError(
                f"{name} cannot split axis {axis} of shape {x.shape} into {len(self)} equal parts. "
                f"Pad or trim it to a multiple of {len(self)}."
            )
        return axis


def _is_number_list(node: Any) -> bool:
    """A list of Python numbers is one array, as it is for an op, and not a nest of scalars."""
    if type(node) is not list or not node:
        return False
    return all(type(item) in (bool, int, float, complex) or _is_number_list(item) for item in node)


def _each(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    return jax.tree.map(lambda leaf: function(to_tensor(leaf)), nest, is_leaf=_is_number_list)


def _plain(name: str, x: Tensor) -> Tensor:
    if spec_of(x).across is not None:
        raise InvalidArgumentError(
            f"{name} got a tensor that is already parallel. Use unpack or all_gather on it first."
        )
    return x


def _checked_devices(devices: Any) -> list[Any]:
    devices = jax.devices() if devices is None else devices
    listed = list(devices) if isinstance(devices, Iterable) else []
    if not listed or not all(isinstance(device, jax.Device) for device in listed):
        raise InvalidArgumentError(
            f"ParallelDevice needs a non-empty list out of jax.devices(), but got {devices!r}."
        )
    if len(set(listed)) < len(listed):
        raise InvalidArgumentError(f"A device is repeated in {listed}. List each one once.")
    if len({device.platform for device in listed}) > 1:
        raise InvalidArgumentError(f"{listed} are of several platforms. Use devices of one.")
    cluster.check_devices(listed)
    return listed
