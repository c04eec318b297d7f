"""Checks the nests that a tape is given."""

from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.conform import with_dtype_of
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.module import has_modules, with_modules_opened
from autotape.runtime.tensor import Operand, Tensor, spec_of

UNCONNECTED_OPTIONS = ("none", "zero", "raise")
PLAIN_OBJECT_REMEDY = (
    "For a model, derive its class from at.Module, or pass its Variables in a list or a dict."
)


def identities(nest: Any, role: str) -> tuple[list[Any], Any]:
    """The leaves and structure of a nest of tensors, Variables and Modules."""
    leaves, structure = jax.tree.flatten(nest)
    if nest is None:
        raise InvalidArgumentError(f"{role} is None. Pass a tensor, a Variable or a nest of them.")
    for leaf in leaves:
        if not isinstance(leaf, Operand):
            if has_modules(leaves):
                return identities(with_modules_opened(nest), role)
            remedy = (
                "Write x = at.asarray(x), and compute with that."
                if isinstance(leaf, (int, *DATA_TYPES))
                else PLAIN_OBJECT_REMEDY
            )
            raise InvalidArgumentError(
                f"{role} must be a tensor or a Variable, since gradients follow identities, but "
                f"got a {type(leaf).__name__}. {remedy}"
            )
    return leaves, structure


def mirrored(structure: Any, nest: Any, requirement: str) -> list[Any]:
    """What `nest` has in place of each leaf of `structure`."""
    try:
        return structure.flatten_up_to(nest)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"{requirement}: {error}") from None


def check_unconnected_option(option: str) -> None:
    if option not in UNCONNECTED_OPTIONS:
        raise InvalidArgumentError(
            f'unconnected_gradients is {option!r}; use "none", "zero" or "raise".'
        )


def seeds_for(targets: list[Tensor], structure: Any, given: Any) -> list[Tensor | None]:
    """One seed of the target's shape and dtype, or None, for each target."""
    if given is None:
        return [None] * len(targets)
    seeds = _seed_per_target(targets, structure, given)
    if len(seeds) != len(targets):
        raise InvalidArgumentError(
            f"Got {len(seeds)} output_gradients for {len(targets)} targets. Pass one for each "
            "target, with None for ones."
        )
    return [
        None if seed is None else _fitted_seed(to_tensor(seed), target, number)
        for number, (seed, target) in enumerate(zip(seeds, targets, strict=True))
    ]


def _seed_per_target(targets: list[Tensor], structure: Any, given: Any) -> list[Any]:
    if jax.tree_util.treedef_is_leaf(structure) and len(targets) == 1:
        # A list is the target's seed if it has the target's shape, and otherwise a list of seeds.
        if not isinstance(given, list | tuple):
            return [given]
        if all(isinstance(leaf, int | float | complex) for leaf in jax.tree.leaves(given)):
            if None not in given and to_tensor(given).shape == targets[0].shape:
                return [given]
        return list(given)
    try:
        return structure.flatten_up_to(given)
    except (ValueError, TypeError) as error:
        if isinstance(given, dict):
            raise InvalidArgumentError(
                f"output_gradients must have the structure of the target: {error}"
            ) from None
        return list(given) if isinstance(given, list | tuple) else [given]


def _fitted_seed(seed: Tensor, target: Tensor, number: int) -> Tensor:
    if seed.shape != target.shape:
        raise InvalidArgumentError(
            f"Output gradient {number} has shape {seed.shape}, but its target has shape "
            f"{target.shape}. Reshape or broadcast it."
        )
    if spec_of(seed).is_complex and not spec_of(target).is_complex:
        raise InvalidArgumentError(
            f"Output gradient {number} is complex, but its target is real. Pass a real one."
        )
    return with_dtype_of(spec_of(target), seed) if spec_of(target).inexact else seed
