"""Seeded programs give NumPy's values and memory order, whether unrecorded, recorded or compiled.

The data are small halves, with ties, signed zeros, NaN and infinities. A result is used again only
if it is made of such numbers too, so no rounding error can grow, or flip a later comparison.
"""

import functools
import random

import numpy
import pytest

import autotape as at
import autotape.numpy as anp
from tests.ops.sampling import EXHAUSTIVE

SEEDS = 1000 if EXHAUSTIVE else 40
SHAPES = [(3, 3), (4, 5), (2, 3, 4), (3, 1, 3), (7,), (70, 70), (5, 30, 31)]
SPECIAL = [numpy.nan, numpy.inf, -numpy.inf, 0.0, -0.0]

# `x` and `y` have one shape, and `k` is one of their axes.
EXACT = """
x + y; x - y; x * y; -x; +x; abs(x); 2 * x; x / 2; x + 0; 0 - x; x * 0; x * -1; x - x; x ** 2
x // y; x % y; x // 2; np.fmod(x, y); np.divmod(x, y)[0]; np.floor(x); np.ceil(x); np.trunc(x)
np.rint(x); np.round(x); np.sign(x); np.square(x); np.modf(x)[0]; np.heaviside(x, y); x + y[:1]
np.copysign(x, np.nan_to_num(y)); np.where(x > y, x, y); np.where(x == y, 1.0, x); x * (y >= 0)
np.nan_to_num(x, nan=1, posinf=2, neginf=-2); np.isnan(x) + y; np.isfinite(x) * y
np.add(x, y, order="F"); np.multiply(x, y, order="C"); np.negative(x, order="A")
x.T; x[::-1]; x[..., ::2]; np.swapaxes(x, 0, k); np.flip(x, k); np.moveaxis(x, k, 0)
np.broadcast_to(x[:1], x.shape) + 1; x.copy("K"); x.copy("A"); np.array(x); np.asfortranarray(x)
x.astype("float32").astype(float); x.ravel("K"); x.ravel("A"); x.flatten("K"); x.reshape(-1)
x.reshape(x.shape[::-1], order="A"); np.zeros_like(x) + 1; np.full_like(x, 2.0) * y
x[[0, -1, 0]]; x[..., [-1, 0]]; x[x > 0]; np.take(x, [0, 0], k); np.roll(x, 1, k)
np.concatenate([x, y], k); np.stack([x, y], k); np.repeat(x, 2, k); np.tile(x, 2); np.pad(x, 1)
np.diff(x, axis=k); np.delete(x, 0, k); np.insert(x, 1, 2.0, k); np.triu(x)
np.append(x, y, k); np.argmax(x, k, keepdims=True) * y; np.argmin(x, k, keepdims=True) * y
np.take_along_axis(y, np.argsort(x, k, kind="stable"), k); np.subtract.accumulate(x[:4], 0)
"""
# NumPy leaves the sign of a zero here to the order of its loops, or to the processor.
ANY_ZERO = """
np.maximum(x, y); np.minimum(x, y); np.fmax(x, y); np.fmin(x, y); np.clip(x, -1, 1); np.sort(x, k)
x.max(k); x.min(k); x.sum(k); np.nansum(x, k); np.ptp(x, k); np.median(x, k); np.nanmax(x, k)
x.sum(k, keepdims=True) + y; np.maximum.accumulate(x[:4], 0); x @ y.mT
np.einsum("...i,...i->...", x, y); np.prod(x[:4], 0); np.mean(x, k); np.var(x, k); np.std(x, k)
np.linalg.norm(x, axis=k); np.cumprod(x[:4], 0); np.tensordot(x, y, (k, k)); np.cumsum(x, k)
np.gradient(x, axis=k)
"""
ROUNDED = """
x / y; 1 / x; x ** y; x ** 0.5; x ** -1; x ** 3; 2 ** x; np.sqrt(x); np.cbrt(x); np.exp(x)
np.log1p(x); np.expm1(x); np.sin(x); np.tan(x); np.tanh(x); np.arcsin(x); np.arctan(x); np.sinh(x)
np.arctanh(x); np.arcsinh(x); np.arccosh(x); np.arctan2(x, y); np.hypot(x, y); np.logaddexp(x, y)
np.log(x)
"""
WRITES = """
x += y; x *= y; x -= 1; x[0] = y[-1].copy(); x[y > 0] = -0.0; x.reshape(-1)[0] = 3
x.T.reshape(-1)[0] = -3; x.ravel("K")[0] = 1.5; np.negative(y, out=x); x.ravel()[-1] = 2
"""


@functools.cache
def lines(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


def data(rng, shape):
    numbers = numpy.random.default_rng(rng.getrandbits(32))
    x = numbers.integers(-6, 7, shape) / 2
    is_special = numbers.random(shape) < rng.choice([0, 0.02, 0.4])
    x[is_special] = numbers.choice(SPECIAL, shape)[is_special]
    return x


def take(np, step, arrays):
    line, first, second, k = step
    names = {"np": np, "x": arrays[first], "y": arrays[second], "k": k}
    if line in lines(WRITES):
        exec(line, names)
        return names["x"].copy("K")
    return eval(line, names)


def is_exact(x):
    finite = x[numpy.isfinite(x)]
    return bool((abs(finite) < 100).all() and (finite * 16 % 1 == 0).all())


def run(np, program, *inputs):
    """Each step's result and its strides, and then every array as the writes left it."""
    orders, steps = program
    arrays = [x.transpose(order) for x, order in zip(inputs, orders, strict=True)]
    arrays = [x.copy("K").transpose(numpy.argsort(o)) for x, o in zip(arrays, orders, strict=True)]
    arrays += [np.asfortranarray(arrays[0])]
    results, strides = [], []
    for step, is_kept in steps:
        y = take(np, step, arrays)
        results.append(y.copy())
        strides.append([s for n, s in zip(y.shape, y.strides, strict=True) if n > 1 and y.size])
        if is_kept:
            arrays.append(y + 0.0 if step[0] in lines(ANY_ZERO) else y)
    return [*results, *(x.copy() for x in arrays)], strides


def generate(seed):
    rng = random.Random(seed)
    shape = rng.choice(SHAPES)
    inputs = [data(rng, shape) for _ in range(2)]
    orders = [rng.sample(range(len(shape)), len(shape)) for _ in inputs]
    steps = []
    while len(steps) < 14:
        done = run(numpy, (orders, steps), *inputs)[0][len(steps) :]
        first = rng.randrange(len(done))
        x = done[first]
        second = rng.choice([i for i, y in enumerate(done) if y.shape == x.shape])
        line = rng.choice(lines(rng.choice([EXACT, EXACT, EXACT, ANY_ZERO, ROUNDED, WRITES])))
        step = line, first, second, rng.randrange(x.ndim)
        try:
            y = take(numpy, step, done)
        except (ValueError, IndexError):
            continue
        is_usable = bool(y.ndim) and 0 < y.size < 20_000 and is_exact(y)
        if y.size < 100_000 and (is_usable or line not in lines(WRITES)):
            steps.append((step, is_usable and line not in lines(ROUNDED) and "std" not in line))
    return (orders, steps), inputs


def recorded(f, inputs, mode="deferred"):
    arrays = list(map(anp.array, inputs))
    with at.execution_mode(mode), at.Tape() as tape:
        tape.watch(arrays)
        return f(*arrays)


def assert_same(actual, expected, program):
    names = [step[0] for step, _ in program[1]]
    for name, ours, theirs in zip(names, actual[1], expected[1], strict=True):
        assert ours == theirs, f"The strides of {name}"
    for place, (ours, theirs) in enumerate(zip(actual[0], expected[0], strict=True)):
        name = names[place] if place < len(names) else "an array at the end"
        ours = numpy.asarray(ours)
        numpy.testing.assert_allclose(ours, theirs, 1e-11, 1e-12, err_msg=name, strict=True)
        if name not in lines(ANY_ZERO):
            is_zero = theirs == 0
            assert (numpy.signbit(ours) == numpy.signbit(theirs))[is_zero].all(), f"Zeros of {name}"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_values_and_strides_are_numpys(seed):
    program, inputs = generate(seed)
    expected, f = run(numpy, program, *inputs), functools.partial(run, anp, program)
    assert_same(f(*map(anp.array, inputs)), expected, program)
    for _ in range(4):  # The compiled core traces a function at its third call.
        assert_same(recorded(f, inputs), expected, program)
    if seed % 8 == 4:
        assert_same(recorded(f, inputs, "compiled"), expected, program)
