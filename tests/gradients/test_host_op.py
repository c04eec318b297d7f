import traceback

import jax
import numpy as np
import pytest
import scipy.special

import autotape as at
from autotape.errors import InvalidArgumentError

X = np.array([0.3, 0.7, 1.2], np.float32)
bessel = at.define_host_op("HostBessel", lambda x, *, n: scipy.special.jv(n, x), lambda x: x)


@at.default_registry.register("HostBessel")
def bessel_gradient(op):
    (x,), n = op.inputs, op.attrs["n"]
    return lambda g: g * (bessel(x, n=n - 1) - bessel(x, n=n + 1)) / 2


def test_one_rule_gives_every_derivative():
    at.testing.check_gradients(lambda x: bessel(x, n=1), [X])


def test_under_nested_vmaps(check):
    grid = np.stack([X, X / 2])
    f = at.vmap(at.vmap(at.grad(lambda x: bessel(x, n=1))))
    check(f, [grid], scipy.special.jvp(1, grid))


class DivergedError(Exception):
    pass


def simulator(x):
    raise DivergedError("at step 3")


@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, at.vmap, lambda f: lambda x: at.vjp(at.checkpoint(f), x)[0]],
    ids=["plain", "vmap", "checkpoint"],
)
@pytest.mark.parametrize("mode", at.testing.MODES)
def test_an_exception_keeps_its_type_and_traceback(mode, wrap):
    simulate = at.define_host_op("Simulate", simulator, lambda x: x)
    with pytest.raises(DivergedError, match="at step 3") as caught:
        at.testing.run_model(wrap(lambda x: simulate(x * 2) + 1), [X], mode)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "simulator"


@pytest.mark.parametrize("kernel", [lambda x: x[:2], lambda x: x * 1j, lambda x: (x, x)])
def test_a_result_unlike_its_declaration_raises(execution, kernel):
    with pytest.raises(InvalidArgumentError, match=r"Misdeclared.*declared"):
        at.define_host_op("Misdeclared", kernel, lambda x: x)(X).numpy()


def test_outputs_gets_the_attributes_that_it_takes(execution):
    def with_local(x):
        size = (2,)
        return at.TensorSpec(size, x.dtype)

    for outputs in (
        with_local,
        lambda x, size: at.TensorSpec((size,), x.dtype),
        lambda x, **attrs: at.TensorSpec((attrs["size"],), x.dtype),
    ):
        head = at.define_host_op("Head", lambda x, *, size: x[:size], outputs)
        np.testing.assert_array_equal(head(X, size=2).numpy(), X[:2])


solve = at.define_host_op("HostSolve", np.linalg.solve, lambda a, b: b)


@at.default_registry.register("HostSolve")
def solve_gradient(op):
    (a, _), (x,) = op.inputs, op.outputs

    def gradient(g):
        of_b = solve(a.T, g)
        return -of_b[:, None] * x, of_b

    return gradient


def test_a_rule_that_passes_its_gradient_to_a_linear_host_op_has_forward_mode(check):
    a = np.array([[2, 1], [0.5, 4]], np.float32)
    at.testing.check_gradients(solve, [a, X[:2]])
    check(
        lambda b: at.jvp(lambda b: solve(a, b), b, 2 * b)[1], [X[:2]], np.linalg.solve(a, 2 * X[:2])
    )


@pytest.mark.parametrize(
    ("kernel", "slope"),
    [
        (np.square, lambda x: 2 * x),
        (np.square, lambda x: 2 * x.numpy()),
        (lambda x: x + 1, lambda x: 1),
    ],
)
def test_a_host_op_that_is_not_linear_gives_none(kernel, slope):
    inner = at.define_host_op("Inner", kernel, lambda x: x)
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Inner", lambda op: lambda g: g * slope(op.inputs[0]))
    registry.register("Sin", lambda op: inner)
    with pytest.raises(at.errors.UnimplementedError, match="not linear"):
        at.jvp(at.sin, X, X, registry=registry)


calls = []


def note(x):
    calls.append(float(x))
    if x < 0:
        raise DivergedError("negative")
    return np.float32(len(calls))


noted = at.define_host_op("Noted", note, lambda x: x)


@pytest.fixture(params=["eager", "deferred", "compiled"])
def each_mode(request):
    with at.execution_mode(request.param):
        yield


def test_traced_calls_run_once_each_and_in_order(each_mode):
    @at.function
    def f(x):
        noted(x + 1)
        counts = at.scan(lambda c, _: (c, noted(x)), x, None, 3)[1]
        at.vmap(lambda v: at.scan(lambda c, _: (noted(c), c), v, None, 1))(x + at.arange(2.0))
        return counts, noted(x + 2), noted(x + 2)

    for _ in range(2):
        calls.clear()
        counts, *last = f(5.0)
        assert calls == [6, 5, 5, 5, 5, 6, 7, 7]
        assert (counts.tolist(), [y.item() for y in last]) == ([2, 3, 4], [7, 8])


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_traced_call_that_raises_ends_the_function(each_mode, in_a_loop):
    @at.function
    def f(x):
        _ = at.scan(lambda c, _: (noted(c), c), x, None, 1) if in_a_loop else noted(x)
        return noted(x * x)

    calls.clear()
    with pytest.raises(DivergedError, match="negative"):
        f(-1.0)
    assert f(2.0).item() == 3
    assert calls == [-1, 2, 4]
    jax.effects_barrier()


def test_an_unused_call_runs_in_a_function_that_is_interpreted(each_mode):
    calls.clear()
    assert at.function(lambda x: (noted(x), x + 1)[1])(3.0).item() == 4
    assert calls == [3]
