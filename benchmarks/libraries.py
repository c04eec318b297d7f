"""What the whole programs call, in each library, written as that library's users would."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import autotape as at

Library = SimpleNamespace
_SAME_NAMES = "tanh sin sum mean concat stack where".split()
_IN_NN = "relu sigmoid softmax log_softmax".split()


def autotape() -> Library:
    import optax

    def descend(parameters: Sequence[Any], rate: float, loss: Callable, *data: Any) -> float:
        with at.Tape() as tape:
            value = loss(*data)
        for p, gradient in zip(parameters, tape.gradient(value, parameters), strict=True):
            p.assign_sub(rate * gradient)
        return value.item()

    def adamw(parameters: Sequence[Any], rate: float) -> Callable[..., float]:
        optimizer = at.Optimizer(optax.adamw(rate, weight_decay=0.01), parameters)

        def step(loss: Callable, *batches: tuple) -> float:
            total, gradients = 0.0, None
            for batch in batches:
                with at.Tape() as tape:
                    value = loss(*batch) / len(batches)
                own = tape.gradient(value, parameters)
                gradients = own if gradients is None else list(map(at.add, gradients, own))
                total += value
            optimizer.apply(gradients)
            return float(total)

        return step

    def slopes(f: Callable, x: Any) -> tuple[Any, Any, Any]:
        with at.Tape() as outer:
            outer.watch(x)
            with at.Tape() as inner:
                inner.watch(x)
                y = f(x)
            first = inner.gradient(y, x)
            along_space = first[:, 0]
        return y[:, 0], first, outer.gradient(along_space, x)[:, 0]

    def cross_entropy(logits: Any, labels: Any) -> Any:
        return at.mean(at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))

    rng = at.random.default_rng(0)
    return Library(
        adamw=adamw,
        slopes=slopes,
        cross_entropy=cross_entropy,
        linear=lambda x, w, b: x @ w + b,
        gelu=lambda x: at.nn.gelu(x, approximate=False),
        dropout=lambda x, rate: at.nn.dropout(x, rate, rng),
        layer_norm=at.nn.layer_norm,
        images=at.asarray,
        filters=at.Variable,
        conv=lambda x, w, b: at.nn.conv2d(x, w, padding="SAME") + b,
        max_pool=lambda x: at.nn.max_pool(x, 2),
        mean_over_space=lambda x: at.mean(x, axis=(1, 2)),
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
    import torch._dynamo  # The first optimiser imports it, and imports are not timed.
    import torch.nn.functional as F

    def descend(parameters: Sequence[Any], rate: float, loss: Callable, *data: Any) -> float:
        value = loss(*data)
        gradients = torch.autograd.grad(value, parameters)
        with torch.no_grad():
            for p, gradient in zip(parameters, gradients, strict=True):
                p.sub_(rate * gradient)
        return value.item()

    def adamw(parameters: Sequence[Any], rate: float) -> Callable[..., float]:
        optimizer = torch.optim.AdamW(parameters, rate, weight_decay=0.01)

        def step(loss: Callable, *batches: tuple) -> float:
            total = 0.0
            optimizer.zero_grad()
            for batch in batches:
                value = loss(*batch) / len(batches)
                value.backward()
                total += value.item()
            optimizer.step()
            return total

        return step

    def slopes(f: Callable, x: Any) -> tuple[Any, Any, Any]:
        y = f(x := x.detach().requires_grad_())
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first[:, 0].sum(), x, create_graph=True)
        return y[:, 0], first, second[:, 0]

    def filters(array: Any) -> Any:
        return torch.tensor(array.transpose(3, 2, 0, 1).copy(), requires_grad=True)

    return Library(
        adamw=adamw,
        slopes=slopes,
        cross_entropy=lambda logits, labels: F.cross_entropy(logits.flatten(0, -2), labels.ravel()),
        linear=lambda x, w, b: F.linear(x, w.T, b),
        gelu=F.gelu,
        dropout=F.dropout,
        layer_norm=lambda x, scale, offset: F.layer_norm(x, x.shape[-1:], scale, offset),
        images=lambda array: torch.from_numpy(array.transpose(0, 3, 1, 2).copy()),
        filters=filters,
        conv=lambda x, w, b: F.conv2d(x, w, b, padding=1),
        max_pool=lambda x: F.max_pool2d(x, 2),
        mean_over_space=lambda x: x.mean((2, 3)),
        **{name: getattr(torch, name) for name in _SAME_NAMES + _IN_NN},
        parameter=lambda array: torch.tensor(array, requires_grad=True),
        array=torch.from_numpy,
        numpy=lambda x: x.detach().numpy(),
        segment_sum=lambda x, ids, count: x.new_zeros(count, x.shape[1]).index_add_(0, ids, x),
        descend=descend,
    )


LIBRARIES: dict[str, Callable[[], Library]] = {"torch": torch, "autotape": autotape}
