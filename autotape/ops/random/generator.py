"""A stream of random draws: checks each distribution's parameters, and calls `sampling`'s ops."""

import math
import os
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from autotape.ir.forms.rules import Shape
from autotape.ops.arguments import integer, on_host, one_axis, shape_of
from autotape.ops.axes import on_axis
from autotape.ops.elementwise.arithmetic import sqrt
from autotape.ops.elementwise.casts import (
    astype,
    floating,
    like,
    real_floats,
    stop_gradient,
    widened,
)
from autotape.ops.elementwise.exponential import exp, expm1, log1p
from autotape.ops.elementwise.rounding import floor
from autotape.ops.elementwise.selection import where
from autotape.ops.exports import methods_taking_mutables
from autotape.ops.linalg.cholesky import cholesky
from autotape.ops.linalg.precise import product
from autotape.ops.nn.softmax import softmax
from autotape.ops.random import sampling, sampling_checks
from autotape.ops.random.batched_keys import key_per_element, per_device
from autotape.ops.random.sampling_checks import Between, Weights
from autotape.ops.reductions import basic as reductions
from autotape.ops.shaping.shapes import ravel, reshape
from autotape.runtime.convert import checked_dtype
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.module import Holder, Parts
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, host_value, spec_of
from autotape.runtime.variable import Variable
from autotape.support.jax_trace import is_jax_staging

STATE_NAME = "random state"
_CHANCE_OF_SUCCESS = Between("p", 0, 1, includes_low=False)


def default_rng(seed: Any = None) -> "Generator":
    """A new `Generator`.

    Args:
        seed: Non-negative integers, or None for a seed from the system. A Generator is kept.

    >>> at.random.default_rng(0).normal(size=(2, 3)).shape
    (2, 3)
    """
    return seed if isinstance(seed, Generator) else Generator(seed)


def _drawing_per_device(cls: Any) -> Any:
    for name, method in list(vars(cls).items()):
        if name[0] != "_" and callable(method):
            setattr(cls, name, per_device(method))
    return cls


@methods_taking_mutables
@_drawing_per_device
class Generator(Holder):
    """A stream of random draws, whose whole state is the Variable `state`.

    Continuous draws are differentiable in their parameters, by reparameterisation, and take
    their dtype. Their parameters are checked only where they come from the host. Discrete draws
    always check theirs, which runs the pending ops if a parameter was computed.

    Args:
        seed: Non-negative integers, or None for a seed from the system.

    >>> rng = at.random.Generator(0)
    >>> at.grad(lambda mean: rng.normal(mean, 2.0))(5.0)
    Tensor(1., shape=(), dtype=float32)
    """

    _is_staged = False  # Whether it was made under `jax.jit`, where each run would make it anew

    def __init__(self, seed: Any = None) -> None:
        if seed is not None and is_jax_staging():
            self._is_staged = True
        if seed is None:  # Not left to NumPy, whose own fresh seeds `vmap` and traced loops refuse
            seed = np.frombuffer(os.urandom(16), np.uint32)
        try:
            if not isinstance(seed, np.random.SeedSequence):
                seed = np.random.SeedSequence(np.asarray(seed).tolist())
        except (TypeError, ValueError):
            raise InvalidArgumentError(
                f"A seed cannot be {seed!r}. Use a non-negative integer, a list of them, or None."
            ) from None
        self.state = Variable(seed.generate_state(2), trainable=False, name=STATE_NAME)

    def _autotape_parts(self) -> Parts:
        return [("state", self.state)]

    def _next_key(self) -> Tensor:
        return key_per_element(self._split())

    def _split(self) -> Tensor:
        with self.state._lock:
            state, key = sampling.split_key(self.state)
            if current_trace() is None and is_jax_staging() and not self._is_staged:
                raise FailedPreconditionError(
                    "A generator was drawn from under jax.jit or a JAX loop, which would repeat "
                    "that draw on every run. Use at.function, or pass the draws as an argument."
                )
            self.state.assign(state)
        return key

    def _noise(self, distribution: str, size: Any, *parameters: Any, dtype: Any = None) -> Tensor:
        shape, dtype = _shape(size, *parameters), _float_dtype(dtype, *parameters)
        key = self._next_key()
        return sampling.standard(key, distribution=distribution, shape=shape, dtype=dtype)

    def _shifted(self, distribution: str, loc: Any, scale: Any, size: Any) -> Tensor:
        loc, scale = to_tensor(loc), _within("scale", scale, 0)
        return loc + scale * self._noise(distribution, size, loc, scale)

    def _log_gamma(self, a: Tensor, shape: Shape) -> Tensor:
        return sampling.log_gamma(self._next_key(), floating(a), shape=shape)

    def spawn(self, n_children: int) -> list["Generator"]:
        """New generators, independent of this one and of each other."""
        children = [Generator(0) for _ in range(integer("spawn", n_children))]
        for child in children:
            child.state.assign(self._split())
        return children

    def random(self, size: Any = None, dtype: Any = None) -> Tensor:
        """Uniform draws from `[0, 1)`."""
        return self._noise("uniform", size, dtype=dtype)

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Tensor:
        """Normal draws of mean 0 and variance 1."""
        return self._noise("normal", size, dtype=dtype)

    def standard_exponential(self, size: Any = None, dtype: Any = None) -> Tensor:
        """Exponential draws of mean 1."""
        return self._noise("exponential", size, dtype=dtype)

    def standard_cauchy(self, size: Any = None) -> Tensor:
        """Cauchy draws of mode 0 and scale 1."""
        return self._noise("cauchy", size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Tensor:
        """Uniform draws between `low` and `high`."""
        low, high = to_tensor(low), to_tensor(high)
        return low + (high - low) * self._noise("uniform", size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Normal draws of mean `loc` and standard deviation `scale`."""
        return self._shifted("normal", loc, scale, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Draws from the double exponential distribution."""
        return self._shifted("laplace", loc, scale, size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Draws from the logistic distribution."""
        return self._shifted("logistic", loc, scale, size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Draws from the Gumbel distribution of maxima."""
        return self._shifted("gumbel", loc, scale, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Tensor:
        """Draws whose logarithms are `normal(mean, sigma)`."""
        return exp(self.normal(mean, sigma, size))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Tensor:
        """Normal vectors along the last axis. `cov` must be positive definite."""
        mean, cov = _vectors("mean", to_tensor(mean)), floating(cov)
        if cov.shape != mean.shape * 2:
            raise InvalidArgumentError(
                f"multivariate_normal got shapes {mean.shape} and {cov.shape}. Give n and n by n."
            )
        dtype = _float_dtype(None, mean, cov)
        noise = self.standard_normal((*_shape(size), mean.size), dtype)
        return mean + product(noise, cholesky((cov + cov.T) / 2).T)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Exponential draws of mean `scale`."""
        scale = _within("scale", scale, 0)
        return scale * self._noise("exponential", size, scale)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Rayleigh draws of mode `scale`."""
        scale = _within("scale", scale, 0)
        return scale * sqrt(2 * self._noise("exponential", size, scale))

    def weibull(self, a: Any, size: Any = None) -> Tensor:
        """Weibull draws of shape `a` and scale 1."""
        a = _within("a", a, 0)
        return self._noise("exponential", size, a) ** (1 / a)

    def pareto(self, a: Any, size: Any = None) -> Tensor:
        """Draws from the Pareto II (Lomax) distribution of shape `a`."""
        a = _within("a", a, 0)
        return expm1(self._noise("exponential", size, a) / a)

    def power(self, a: Any, size: Any = None) -> Tensor:
        """Draws from `[0, 1]` with density `a * x ** (a - 1)`."""
        a = _within("a", a, 0)
        return exp(-self._noise("exponential", size, a) / a)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Tensor:
        """Draws between `left` and `right` whose density is a triangle that peaks at `mode`."""
        left, mode, right = map(to_tensor, (left, mode, right))
        u, v = (self._noise("uniform", size, left, mode, right) for _ in range(2))
        return left + (mode - left) * where(u > v, u, v) + (right - mode) * where(u > v, v, u)

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
        """Gamma draws of scale 1."""
        shape = _within("shape", shape, 0)
        dtype = _float_dtype(dtype, shape)
        logs = self._log_gamma(astype(where(shape == 0, 1, shape), dtype), _shape(size, shape))
        return astype(where(shape == 0, 0, exp(logs)), dtype, copy=False)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Tensor:
        """Gamma draws of mean `shape * scale`."""
        shape, scale = to_tensor(shape), _within("scale", scale, 0)
        size, dtype = _shape(size, shape, scale), _float_dtype(None, shape, scale)
        return scale * self.standard_gamma(shape, size, dtype)

    def chisquare(self, df: Any, size: Any = None) -> Tensor:
        """Chi-square draws with `df` degrees of freedom."""
        return 2 * self.standard_gamma(_within("df", df, 0) / 2, size)

    def standard_t(self, df: Any, size: Any = None) -> Tensor:
        """Student's t draws with `df` degrees of freedom."""
        df = _within("df", df, 0)
        normal = self._noise("normal", size, df)
        return like(normal * sqrt(df / 2) * exp(self._log_gamma(df / 2, normal.shape) / -2), normal)

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Tensor:
        """Draws from Fisher's F distribution."""
        dfnum, dfden = _within("dfnum", dfnum, 0), _within("dfden", dfden, 0)
        shape = _shape(size, dfnum, dfden)
        ratio = exp(self._log_gamma(dfnum / 2, shape) - self._log_gamma(dfden / 2, shape))
        return astype(ratio * (dfden / dfnum), _float_dtype(None, dfnum, dfden))

    def beta(self, a: Any, b: Any, size: Any = None) -> Tensor:
        """Beta draws of mean `a / (a + b)`."""
        a, b = _within("a", a, 0), _within("b", b, 0)
        shape = _shape(size, a, b)
        logs = to_tensor([self._log_gamma(a, shape), self._log_gamma(b, shape)])
        return astype(softmax(logs, axis=0)[0], _float_dtype(None, a, b))

    def dirichlet(self, alpha: Any, size: Any = None) -> Tensor:
        """Dirichlet draws, along a last axis as long as that of `alpha`."""
        alpha = _vectors("alpha", _within("alpha", alpha, 0))
        shape = (*_shape(size, alpha[..., 0]), alpha.shape[-1])
        logs = self._log_gamma(where(alpha == 0, 1, alpha), shape)
        shares = softmax(where(alpha == 0, -math.inf, logs), axis=-1)
        return astype(shares, _float_dtype(None, alpha))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False
    ) -> Tensor:
        """Integers from `low` up to `high`, or from 0 up to `low`; `endpoint` includes the top."""
        low, high = (0, low) if high is None else (low, high)
        dtype = checked_dtype(dtype)
        if dtype.kind not in "iub":
            raise InvalidArgumentError(f"integers got the dtype {dtype}. Use an integer dtype.")
        last = high
        if not endpoint:
            last = high - 1 if isinstance(high, int) else to_tensor(high) - 1
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        first, last = (_bound(value, dtype, limits) for value in (low, last))
        shape = _shape(size, first, last)
        if 0 not in shape and not (isinstance(low, int) and isinstance(high, int) and low < high):
            closed = endpoint or isinstance(high, int)
            top = last if closed else to_tensor(high)
            first = sampling_checks.checked_low(first, top, dtype, closed)
        return sampling.integers(self._next_key(), first, last, shape=shape, dtype=dtype)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Tensor:
        """The number of successes in `n` trials of probability `p`."""
        n, p = _checked(n, sampling_checks.count("n")), _checked(p, Between("p", 0, 1))
        return sampling.binomial(self._next_key(), n, p, shape=_shape(size, n, p))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Tensor:
        """Poisson counts of mean `lam`."""
        lam = _checked(lam, sampling_checks.count("lam"))
        return sampling.poisson(self._next_key(), lam, shape=_shape(size, lam))

    def geometric(self, p: Any, size: Any = None) -> Tensor:
        """The number of trials of probability `p` up to and including the first success."""
        p = widened(_checked(p, _CHANCE_OF_SUCCESS))
        return astype(floor(self._noise("exponential", size, p) / -log1p(-p)) + 1, int)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Tensor:
        """The number of failures before `n` successes of probability `p`."""
        n, p = _checked(n, Between("n", 0, math.inf)), _checked(p, _CHANCE_OF_SUCCESS)
        lam, fits = self.gamma(n, (1 - p) / p, size), sampling_checks.count("n * (1 - p) / p")
        # A gamma draw of scale 1 stays below 2 n + 100, which spares a look at the draw itself.
        is_known = on_host(n) and on_host(p)
        if not is_known or np.any((2.0 * host_value(n) + 100) / host_value(p) > fits.high):
            lam = fits.enforce(lam)
        return sampling.poisson(self._next_key(), lam, shape=lam.shape)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Tensor:
        """How often each outcome comes up in `n` trials. The last takes the remainder."""
        n, pvals = _checked(n, sampling_checks.count("n")), _within("pvals", pvals, 0, 1)
        pvals = _vectors("pvals", _checked(pvals, Between("pvals", 0, math.inf)))
        shape = _shape(size, n, pvals[..., 0])
        return sampling.multinomial(self._next_key(), n, pvals, shape=shape)

    def categorical(self, logits: Any, axis: int = -1) -> Tensor:
        """One class for each row of `logits`, drawn with the probabilities `softmax(logits)`.

        Args:
            logits: Log-probabilities, up to a constant for each row. -inf rules a class out.
            axis: The axis of the classes, which the result lacks.

        Example:
            >>> at.random.default_rng(0).categorical([[0.0, -np.inf], [-np.inf, 5.0]]).tolist()
            [0, 1]
        """
        logits = widened(stop_gradient(real_floats("categorical", logits)))
        axis = one_axis("categorical", axis, logits.ndim)
        if logits.shape[axis] == 0:
            raise InvalidArgumentError(
                f"categorical got logits of shape {logits.shape}. Give at least one class."
            )
        top = sampling_checks.TopLogits().enforce(reductions.max(logits, axis, keepdims=True))
        # Without the shift, large logits would round the noise away.
        return reductions.argmax(logits - top + self._noise("gumbel", None, logits), axis)

    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        """`x` with its slices along `axis` in random order; an integer stands for `arange(x)`."""
        values, length, axis = _population("permutation", x, axis)
        order = sampling.permutation(self._next_key(), shape=(length,), axis=0)
        return _take(values, order, axis)

    def permuted(self, x: Any, *, axis: int | None = None) -> Tensor:
        """`x` with each lane along `axis` shuffled alone, or with all its elements shuffled."""
        x = to_tensor(x)
        if axis is None:
            return reshape(self.permutation(ravel(x)), x.shape)
        axis = one_axis("permuted", axis, x.ndim)
        return ravel(x)[sampling.permutation(self._next_key(), shape=x.shape, axis=axis)]

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffles a Variable or a NumPy array in place."""
        if isinstance(x, Variable):
            x.assign(self.permutation(x, axis))
        elif isinstance(x, np.ndarray):
            order = self.permutation(x.shape[one_axis("shuffle", axis, x.ndim)])
            x[...] = np.take(x, order.numpy(), axis)
        else:
            raise UnimplementedError(
                f"shuffle cannot change a {type(x).__name__}. Write x = rng.permutation(x)."
            )

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Tensor:
        """Random slices of `a`, or integers below it. Gradients flow to `a`, and not to `p`.

        A computed `p` need not sum to 1. `shuffle=False` allows any order, so it changes nothing.
        """
        values, length, axis = _population("choice", a, axis)
        shape = _shape(size)
        wanted = math.prod(shape)
        if wanted > length and not (replace and length):
            raise InvalidArgumentError(
                f"choice cannot draw {wanted} of {length} items. Draw fewer, or with replacement."
            )
        if p is not None:
            distinct = min(wanted, 1) if replace else wanted
            p = _probabilities(p, length, distinct)
            is_unchecked, is_traced = distinct and not on_host(p), current_trace() is not None
            if is_unchecked and is_traced:
                p = Weights(distinct).enforce(p)
            chosen = sampling.choice(self._next_key(), p, shape=shape, replace=bool(replace))
            chosen = _take(values, chosen, axis)
            if is_unchecked and not is_traced:  # Last, so that one run of the log gives both.
                Weights(distinct).enforce(p)
            return chosen
        if replace:
            chosen = self.integers(length, size=shape)
        else:
            chosen = reshape(self.permutation(length)[:wanted], shape)
        return _take(values, chosen, axis)


def _shape(size: Any, *parameters: Tensor) -> Shape:
    shapes = [parameter.shape for parameter in parameters]
    wanted = () if size is None else shape_of("A random draw", size)
    try:
        shape = np.broadcast_shapes(wanted, *shapes)
    except ValueError:
        shape = None
    if shape is None or (size is not None and shape != wanted):
        raise InvalidArgumentError(
            f"A random draw got size={size} and parameters of shapes {shapes}. "
            "Make the parameters broadcast against each other, and to the size."
        )
    return shape


def _float_dtype(dtype: Any, *parameters: Tensor) -> np.dtype:
    if dtype is None:
        dtype = jnp.result_type(float, *(p.dtype for p in parameters if not spec_of(p).weak))
    dtype = checked_dtype(dtype)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise InvalidArgumentError(f"A random draw cannot have dtype {dtype}. Use real floats.")
    return dtype


def _within(name: str, value: Any, low: float, high: float = math.inf) -> Tensor:
    x = to_tensor(value)
    if on_host(x) and np.any((host_value(x) < low) | (host_value(x) > high)):
        raise InvalidArgumentError(f"{name} is out of range. Use values from {low} to {high}.")
    return x


def _checked(value: Any, requirement: Between) -> Tensor:
    return requirement.enforce(to_tensor(value))


def _bound(value: Any, dtype: np.dtype, limits: tuple[int, int]) -> Tensor:
    if isinstance(value, int) and limits[0] <= value <= limits[1]:
        return to_tensor(np.asarray(value, dtype))
    return _within(f"A bound for {dtype}", value, *limits)


def _vectors(name: str, x: Tensor) -> Tensor:
    if x.shape[-1:] in ((), (0,)):
        raise InvalidArgumentError(f"{name} has shape {x.shape}. Give one value for each outcome.")
    return x


def _probabilities(p: Any, length: int, distinct: int) -> Tensor:
    p = _within("p", p, 0, 1)
    if p.shape != (length,):
        raise InvalidArgumentError(f"choice got p of shape {p.shape}. Give {length} probabilities.")
    if on_host(p):
        total, possible = np.sum(host_value(p), dtype=float), np.count_nonzero(host_value(p))
        if not abs(total - 1) < 1e-2 or possible < distinct:
            raise InvalidArgumentError(
                f"choice got {possible} non-zero probabilities that sum to {total}. "
                f"Give at least {distinct}, that sum to 1."
            )
    return p


def _population(name: str, items: Any, axis: int) -> tuple[Tensor | None, int, int]:
    """The items, or None if they are the integers below a number; how many; and their axis."""
    values = to_tensor(items)
    if values.ndim == 0:
        return None, shape_of(name, items)[0], 0
    axis = one_axis(name, axis, values.ndim)
    return values, values.shape[axis], axis


def _take(values: Tensor | None, indices: Tensor, axis: int) -> Tensor:
    return indices if values is None else on_axis(values, axis, indices)
