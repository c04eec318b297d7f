"""Dropout."""

import numbers
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.ops.elementwise.casts import floating, like, real_floats, widened
from autotape.ops.elementwise.selection import where
from autotape.ops.nn.softmax import check_fits
from autotape.ops.random.batched_keys import draws_per_device, per_device
from autotape.ops.random.generator import Generator
from autotape.runtime.tensor import Tensor


@per_device
def dropout(x: Any, rate: Any, rng: Any) -> Tensor:
    """Zeroes each element with probability `rate`, and divides the others by `1 - rate`.

    Args:
        x, rate: The values, and a probability. Changing `rate` compiles nothing new.
        rng: A Generator from `at.random.default_rng`.

    >>> sorted(set(at.nn.dropout(at.ones(100), 0.5, at.random.default_rng(0)).tolist()))
    [0.0, 2.0]
    """
    x = floating(x)
    # NumPy's generator would give every device the same mask.
    is_shared = draws_per_device(x) and not isinstance(rng, Generator)
    if is_shared or not callable(getattr(rng, "random", None)):
        raise InvalidArgumentError(f"dropout got rng={rng!r}. Pass at.random.default_rng(seed).")
    if isinstance(rate, numbers.Real):
        rate = float(rate)
        if not 0 <= rate <= 1:
            raise InvalidArgumentError(f"dropout got the rate {rate}. Pass one from 0 to 1.")
        return like(where(rng.random(x.shape) >= rate, x, 0) / (1 - rate or 1.0), x)
    rate = widened(real_floats("dropout", rate))
    check_fits("The rate of dropout", rate, x.shape)
    kept = rng.random(x.shape) >= rate
    # The outer `where` keeps a dropped element's gradient, which may be inf, from the rate's.
    return like(where(kept, where(kept, x, 0) / where(rate == 1, 1, 1 - rate), 0), x)
