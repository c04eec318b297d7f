"""What the whole programs call, in each library, written as that library's users would."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import autotape as at

Library = SimpleNamespace
_SAME_NAMES = "tanh sin sum mean concat stack".split()
_IN_NN = "relu sigmoid softmax log_softmax".split()


def autotape() -> Library:
    def descend(parameters: Sequence[Any], rate: float, loss: Callable, *data: Any) -> float:
        with at.Tape() as tape:
            value = loss(*data)
        for p, gradient in zip(parameters, tape.gradient(value, parameters), strict=True):
            p.assign_sub(rate * gradient)
        return value.item()

    return Library(
        **{name: getattr(at, name) for name in _SAME_NAMES},
        **{name: getattr(at.nn, name) for name in _IN_NN},
        parameter=at.Variable,
        array=at.asarray,
        numpy=at.Tensor.numpy,
        segment_sum=at.segment_sum,
        descend=descend,
    )


def torch() -> Library:
    import torch

    def descend(parameters: Sequence[Any], rate: float, loss: Callable, *data: Any) -> float:
        value = loss(*data)
        gradients = torch.autograd.grad(value, parameters)
        with torch.no_grad():
            for p, gradient in zip(parameters, gradients, strict=True):
                p.sub_(rate * gradient)
        return value.item()

    return Library(
        **{name: getattr(torch, name) for name in _SAME_NAMES + _IN_NN},
        parameter=lambda array: torch.tensor(array, requires_grad=True),
        array=torch.from_numpy,
        numpy=lambda x: x.detach().numpy(),
        segment_sum=lambda x, ids, count: x.new_zeros(count, x.shape[1]).index_add_(0, ids, x),
        descend=descend,
    )


LIBRARIES: dict[str, Callable[[], Library]] = {"torch": torch, "autotape": autotape}
