"""The core's shortcuts for `autotape.numpy`. Most begin after a few calls, so cases repeat.

Values come from NumPy, and slopes from its central differences.
"""

import collections
import contextlib
import sys
import tracemalloc

import numpy
import pytest

import autotape as at
import autotape.numpy as anp
from autotape import core
from tests.core.leaks import leaves_no_steps
from tests.numpy.compare import assert_same, summary, uniform

NATIVE_ONLY = pytest.mark.skipif(not core.IS_NATIVE, reason="The core is not compiled.")
LARGE = 3000  # So many doubles are shared between an array and its tensor, and not copied.

# Each may use the scalars `s` and `t`, the vector `v`, the matrix `m`, NumPy's own vector `own`
# and the indices `k`. It may write into them too.
WITHOUT_PYTHON = """
s * t + 2 / s - (1 - t) ** 2 + s**1.5 + 2.0**t - abs(-s)
max(s, t) + min(s, 0.5) * (s if s < t else t)
np.exp(s) * np.log(t) + np.tanh(s) + np.maximum(s, t) + np.arctan2(s, t) + np.sqrt(2) * s
own[0] * s + s * own[-1] + own * v + np.floor(9 * s) * s + int(9 * t) * t
v[0] = s * t; v[-1] += v[0]; m[0, -1] /= s; m[0][0] = 3; v[0] * m[0, -1]
m[0] = v * s; m[:, -1] += v; m[-1] -= 2 * m[0]; m[::-1, 0] = t; m
row = m[-1]; row *= v; m.T[0] = row[::-1] ** 2; v += row; v /= s; m @ v
m[1:, 1:] = m[:-1, :-1] * s if len(v) > 1 else m[1:, 1:]; m[0] * m[-1]
np.array([s, t * s, 1.0]) * np.array([[s, 0, t], [t, 2, s]])
np.dot(v, v) + v.dot(m) + m.T @ v + np.outer(v, v) + np.linalg.norm(v)
np.linalg.solve(m, v) * np.linalg.det(m) + np.linalg.inv(m)
np.sum(m, axis=0) + m.mean(1) + v.max() + np.min(m, axis=1, keepdims=True)
np.concatenate([v, m[0]]) * np.stack([v, v]).reshape(-1)
np.where(v > 0.7, v, 0) + np.where(s > t, s, t) + np.clip(v, 0.5, 0.9)
u = v.copy(); u[0] = s; w = np.zeros(len(v)); w[-1] = t; np.multiply(u, w, out=w); w + u + v
big = m > 1.5; m[big] = m[big] ** 2; v[k] + m[k, k] + m[:, k]
""".strip().splitlines()
WITH_PYTHON = """
np.roll(v, 3) + np.triu(m, -2) + np.resize(v, 3).sum() + np.tile(v, 2)[::2]
np.dot(m[0, :0], m[:0, 0]) + v[:0].sum() + v[k[:0]].sum() + s
m[:0, 0] += v[:0] * s; m.reshape(-1)[1::2] *= t; m.ravel()[0] = s; m
np.copysign(v, 0.0) * np.copysign(s, -0.0) + np.copysign(v.astype(np.float32), -0.0).dtype.itemsize
np.sum(m, 1) * np.sum(m, axis=None) + np.std(v + k, ddof=0) + np.linalg.norm(m, 1)
np.abs(np.exp(1j * v) / (v + 2j)) + (np.sqrt(v + 1j) ** 1.5).real
np.histogram(own, 3, weights=v)[0]
""".strip().splitlines()


def function_of(source):
    *statements, result = source.split("; ")
    body = "; ".join(["s, t = x[0], x[1]", *statements, f"return {result}"])
    exec(f"def f(np, x, v, m, own, k): {body}", namespace := {})
    return namespace["f"]


def arguments(size):
    varied = [uniform(2, seed=size), uniform(size), uniform(size, size) + 2 * numpy.eye(size)]
    return varied, [uniform(size, seed=1), numpy.arange(size)[::-1] // 2]


@pytest.mark.parametrize("convert", [anp.array, numpy.array], ids=["arrays", "proxies"])
@pytest.mark.parametrize("source", WITHOUT_PYTHON + WITH_PYTHON)
def test_values_and_slopes_at_many_sizes(source, convert):
    f = function_of(source)

    def loss(*varied):
        result = f(anp, *varied, *fixed)
        return summary(anp, result), result

    for size in [3, 3, 3, 3, 4, 2, 1, 5, 6, 3, 9, 4] if core.IS_NATIVE else [3, 1]:
        varied, fixed = arguments(size)
        expected = f(numpy, *map(numpy.array, varied), *fixed)
        assert_same(f(anp, *map(anp.array, varied), *fixed), expected)
        gradients, result = at.grad(loss, (0, 1, 2), True)(*map(convert, varied))
        assert_same(result, expected)
        steps = [uniform(*x.shape, seed=2) - 0.7 for x in varied]
        above, below = (
            summary(
                numpy, f(numpy, *[x + h * d for x, d in zip(varied, steps, strict=True)], *fixed)
            )
            for h in (1e-6, -1e-6)
        )
        slope = sum(numpy.vdot(g.numpy(), d) for g, d in zip(gradients, steps, strict=True))
        assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-6), size


@contextlib.contextmanager
def functions_called():
    called = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("autotape"):
            called.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(None)


@NATIVE_ONLY
@pytest.mark.parametrize("source", WITHOUT_PYTHON)
def test_everyday_code_runs_no_python_of_ours_once_warm(source, interpreted):
    f, counts = function_of(source), []
    for repeats in [12, 12, 1, 9]:
        varied, fixed = arguments(4)

        def loss(varied, fixed=fixed, repeats=repeats):
            return sum(anp.sum(f(anp, *[+x for x in varied], *fixed)) for _ in range(repeats))

        with functions_called() as called:
            at.grad(loss)(list(map(anp.array, varied)))[0].numpy()
        counts.append(collections.Counter(called))
    assert not counts[-1] - counts[-2]


def recurrence(np, x):
    u = np.zeros(6)
    u[0] = x[0]
    for i in range(1, 40):
        u[i % 6] = np.sin(u[(i - 1) % 6]) * x[1] + u[i % 6] / (2 + x[0] ** 2)
    return u[3] * u[4]


def test_scalar_loops_have_second_derivatives_and_leave_no_steps():
    x, steps = numpy.array([0.4, 1.3]), 1e-4 * numpy.eye(2)
    expected = [
        [
            sum(i * j * recurrence(numpy, x + i * a + j * b) for i in (1, -1) for j in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    gradient = at.grad(lambda x: recurrence(anp, x))
    at.jacobian(gradient)(anp.array(x))
    with leaves_no_steps():
        numpy.testing.assert_allclose(
            at.jacobian(gradient)(anp.array(x)).numpy(), numpy.array(expected) / 4e-8, 1e-5
        )


def test_each_scalar_is_a_source_of_its_own():
    x = anp.array([2.0, 3.0])
    for _ in range(10):
        with at.Tape(persistent=True) as tape:
            tape.watch(x)
            first, again = x[0], x[0]
            middle = first * x[1]
            y = middle * middle + 5 * again
        assert [g.item() for g in tape.gradient(y, [first, again, middle])] == [36, 5, 12]
        assert tape.gradient(y, x).tolist() == [41, 24]


def test_a_seed_and_an_earlier_gradient_are_not_written_over():
    x, seed = anp.ones(4), at.asarray(anp.array([1.0, 2, 3, 4]))
    for _ in range(10):
        with at.Tape(persistent=True) as tape:
            tape.watch(x)
            y = x * 1
            y[0] = y[1] * y[2]
        assert tape.gradient(y, x, seed).tolist() == [0, 3, 4, 4]
        assert [g.tolist() for g in tape.gradient(y, [y, x], seed)] == [[1, 2, 3, 4], [0, 3, 4, 4]]


def test_a_users_rule_replaces_that_of_scalars():
    registry = at.GradientRegistry(parent=at.default_registry)
    registry.register("Sin", lambda op: lambda g: 7 * g * op.inputs[0])
    for _ in range(10):
        slope = at.grad(lambda x: anp.sin(x[0] * 2), registry=registry)(anp.array([1.5]))
        assert slope.tolist() == [42] and slope.dtype == numpy.float64


@pytest.mark.parametrize("f", ["s / 0", "s * 1e308", "np.log(s - 2)", "np.sqrt(-s)", "s**-2000"])
def test_plain_scalars_obey_errstate(f):
    for np in (numpy, anp):
        with numpy.errstate(all="raise"), pytest.raises(FloatingPointError):
            eval(f, {"np": np, "s": np.array([2.0])[0]})


def test_a_singular_matrix_raises_after_many_that_were_not():
    def f(m):
        return anp.linalg.solve(m, m[0]).sum() + anp.linalg.inv(m).sum()

    for _ in range(5):
        at.grad(f)(numpy.eye(2))
    with pytest.raises(numpy.linalg.LinAlgError):
        at.grad(f)(numpy.ones((2, 2)))


def test_an_argument_that_is_checked_is_still_checked_after_many_calls():
    def f(x, q):
        return anp.quantile(x, anp.array([q])).sum()

    for _ in range(5):
        at.grad(f)(numpy.arange(3.0), 0.5)
    with pytest.raises(ValueError):
        at.grad(f)(numpy.arange(3.0), 1.5)


WRITES = {
    "the array": lambda array, view: array.fill(9),
    "an element": lambda array, view: array.__setitem__(1, 9),
    "an older view": lambda array, view: view.__imul__(9),
    "out": lambda array, view: anp.add(array, 8, out=array),
}


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_by_numpy_reaches_views_but_no_tape_or_tensor(write, size):
    x, data = anp.ones(size), anp.ones(size)
    view = data[1:]
    with at.Tape() as tape:
        tape.watch(x)
        y = (x * data).sum()
    write(data, view)
    gradient = tape.gradient(y, x)
    assert (gradient == 1).all() and data[1] == view[0] == 9

    tensor, view = at.asarray(gradient), gradient[1:]
    write(gradient, view)
    assert (tensor.numpy() == 1).all() and gradient[1] == view[0] == 9


def test_memory_that_a_library_holds_is_never_shared_with_a_tape():
    x, data = anp.ones(LARGE), anp.ones(LARGE)
    alias = numpy.atleast_1d(data)
    with at.Tape() as tape:
        tape.watch(x)
        y = (x * data).sum()
    alias[:] = 9
    assert (tape.gradient(y, x) == 1).all() and data[0] == 9


def test_a_library_that_gets_shared_memory_cannot_change_a_tape():
    x, data = anp.ones(LARGE), anp.ones(LARGE)
    with at.Tape() as tape:
        tape.watch(x)
        y = (x * data).sum()
    numpy.atleast_1d(data).fill(9)
    assert (tape.gradient(y, x) == 1).all() and data[0] == 9


def test_numpys_own_array_may_change_between_uses():
    weights = numpy.ones((40, 40))

    def f(x):
        total = 0
        for step in range(6):
            weights[-1, -1] = step // 2
            total += (weights @ x)[-1]
        return total

    assert at.grad(f)(anp.ones(40)).tolist() == [6] * 39 + [0 + 0 + 1 + 1 + 2 + 2]


def peak_bytes(function, *arguments):
    function(*arguments).item(0)
    tracemalloc.start()
    try:
        function(*arguments).item(0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@NATIVE_ONLY
def test_large_operands_are_saved_once_or_not_copied_at_all(interpreted):
    own = uniform(2100, 2100)  # Larger than any block that the core keeps in its pool
    ours = anp.array(own)

    def f(x, matrix):
        for _ in range(4):
            x = anp.tanh(matrix @ x)
        return x.sum()

    x = anp.ones(len(own))
    assert peak_bytes(at.grad(f), x, own) < 1.2 * own.nbytes
    assert peak_bytes(at.grad(f), x, ours) < 0.2 * own.nbytes
    # The outer products of its own gradient are added up in place.
    assert peak_bytes(at.grad(f, 1), x, ours) < 1.2 * own.nbytes


def test_outer_products_add_up_to_a_matrixs_gradient():
    m, vectors = uniform(70, 90), uniform(12, 90)

    def f(m):
        return sum((m @ v) @ (m[:, 3:] @ v[3:]) for v in anp.array(vectors))

    cut = vectors * (numpy.arange(90) >= 3)
    expected = (m @ cut.T) @ vectors + (m @ vectors.T) @ cut
    for _ in range(2):
        numpy.testing.assert_allclose(at.grad(f)(anp.array(m)), expected, 1e-12)


@NATIVE_ONLY
def test_a_history_that_is_read_at_each_step_is_never_copied():
    def f(k):
        u = anp.zeros((2200, 2000))
        u[0] = k
        for t in range(40):
            u[t + 1] = u[t] * k
            assert u[t].max() < 2
        return u[40].sum()

    assert at.grad(f)(anp.float64(1)) == 41 * 2000
    assert peak_bytes(at.grad(f), anp.float64(1)) < 2.2 * 2200 * 2000 * 8  # It and its gradient


@NATIVE_ONLY
def test_a_persistent_tape_lists_only_what_the_target_depends_on():
    x = anp.arange(200.0)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        squares = [each * each for each in x]
    assert len(tape._recording.skeleton([at.asarray(squares[7])]).keys()) < 6
    assert tape.gradient(squares[7], x).tolist() == [14 * (i == 7) for i in range(200)]
