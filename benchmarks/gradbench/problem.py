"""What a problem is. To add one, write a function of integer sizes and list it in `PROBLEMS`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from benchmarks.workloads import Arrays

Functions = SimpleNamespace  # One engine's; see `functions.py`


class Problem(NamedTuple):
    """A step is `derive(xp, *inputs)`, with the inputs' arrays as the engine's tensors."""

    derive: Callable[..., Arrays]
    inputs: tuple[Any, ...]


def gradient_problem(objective: Callable[..., Any], parameters: Arrays, *constants: Any) -> Problem:
    """The scalar `objective(xp, *constants, *parameters.values())`, and its gradients."""

    def derive(xp: Functions, constants: tuple[Any, ...], sources: list[Any]) -> Arrays:
        value, gradients = xp.value_and_grad(lambda *p: objective(xp, *constants, *p), *sources)
        return {"objective": value} | dict(zip(parameters, gradients, strict=True))

    return Problem(derive, (constants, list(parameters.values())))
