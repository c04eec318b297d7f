"""The calling convention of a custom gradient's `backward`."""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import mirrored
from autotape.ir.caches import Cache
from autotape.runtime.tensor import Operand
from autotape.runtime.variable import Variable

_conventions: Cache[tuple[bool, bool, bool]] = Cache("conventions of backward functions", 1024)


def _convention(backward: Callable[..., Any]) -> tuple[bool, bool, bool]:
    """Whether it takes `variables`, whether it must be given them, and if it takes one seed."""
    plain = inspect.unwrap(backward)
    # Each call makes a new closure of the same code, and `signature` is slow.
    key = plain.__code__ if type(plain) is types.FunctionType else None
    if (known := key and _conventions.get(key)) is None:
        parameters = inspect.signature(backward).parameters
        variables = parameters.get("variables")
        kinds = [p.kind for name, p in parameters.items() if name != "variables"]
        known = (
            variables is not None or inspect.Parameter.VAR_KEYWORD in kinds,
            variables is not None and variables.default is inspect.Parameter.empty,
            len(kinds) == 1 and kinds[0] is not inspect.Parameter.VAR_POSITIONAL,
        )
        if key:
            _conventions.put(key, known)
    return known


class Backward:
    """Calls the user's `backward`, and lines its results up with the flattened inputs."""

    def __init__(
        self,
        name: str,
        backward: Callable[..., Any],
        arguments: tuple,
        of_value: Any,
        variables: list[Variable],
    ) -> None:
        self._name, self._backward, self._of_value = name, backward, of_value
        self._variables = variables
        # For each argument, its nest with True for each tensor
        self._arguments = jax.tree.map(lambda leaf: isinstance(leaf, Operand), arguments)
        self.takes_variables, self._needs_variables, self._takes_one = _convention(backward)

    def lost_variables(self) -> Exception:
        return InvalidArgumentError(
            f"{self._name} has a custom gradient and reads {self._variables[0]._label()}, which "
            "would silently get no gradient. Write backward(g, variables) and return "
            "(input_gradients, variable_gradients), or pass the Variable as an argument."
        )

    def __call__(self, gradients: Sequence[Any], wanted_variables: bool) -> list[Any]:
        seed = self._of_value.unflatten(gradients)
        spread = isinstance(seed, tuple | list) and not (self._takes_one and len(seed) > 1)
        seeds = seed if spread else [seed]
        if not self.takes_variables or not (self._variables or self._needs_variables):
            if wanted_variables:
                raise self.lost_variables()
            return self._of_inputs(self._backward(*seeds)) + [None] * len(self._variables)
        returned = self._backward(*seeds, variables=list(self._variables))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise self._mismatch("(input_gradients, variable_gradients)")
        of_variables = returned[1] if isinstance(returned[1], tuple | list) else [returned[1]]
        if len(of_variables) != len(self._variables):
            raise self._mismatch(f"a gradient for each of its {len(self._variables)} variables")
        return [*self._of_inputs(returned[0]), *of_variables]

    def _of_inputs(self, returned: Any) -> list[Any]:
        """Arguments without a tensor, such as `self`, may be left out or be given anything."""
        with_tensors = [nest for nest in self._arguments if any(jax.tree.leaves(nest))]
        several = list(returned) if isinstance(returned, tuple | list) else [returned]
        for given in (several, [returned]):
            for arguments in (self._arguments, with_tensors):
                if len(given) == len(arguments):
                    try:
                        return [g for pair in map(_flat, arguments, given) for g in pair]
                    except InvalidArgumentError:
                        continue
        raise self._mismatch(f"one gradient for each of its {len(self._arguments)} arguments")

    def _mismatch(self, expected: str) -> Exception:
        return InvalidArgumentError(
            f"The backward function of {self._name} must return {expected}, in nests like theirs, "
            "with None for those that have none."
        )


def _flat(is_tensor: Any, gradient: Any) -> list[Any]:
    flags, structure = jax.tree.flatten(is_tensor)
    if gradient is None or not any(flags):
        return [None] * sum(flags)
    leaves = [g for g, flag in zip(mirrored(structure, gradient, ""), flags, strict=True) if flag]
    if any(isinstance(leaf, tuple | list) for leaf in leaves):
        raise InvalidArgumentError("A gradient is a nest where its argument is a tensor.")
    return leaves
