"""Arguments, state, retracing and misuse of traced functions."""

import copy
import dataclasses
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors

X = np.array([1.0, -2.0, 3.0], np.float32)


def counted(f, **options):
    traces = []
    return at.function(lambda x, k=1: traces.append(1) or f(x, k), **options), traces


def test_nests_and_keyword_arguments():
    @at.function
    def f(nest, *, scale=1.0, label=None):
        return {"sum": (nest["a"] + nest["b"][0]) * scale, "rest": (label, None, 3)}

    for scale in (2.0, 3.0):
        result = f({"a": X, "b": [at.asarray(X), None]}, scale=scale, label="name")
        assert result["sum"].tolist() == (2 * X * scale).tolist()
        assert result["rest"] == ("name", None, 3)


def test_each_instance_and_copy_has_its_own_method():
    class Scale:
        def __init__(self, w):
            self.w = at.Variable(w)

        @at.function
        def __call__(self, x):
            return self.w * x

    first, second = Scale(2.0), Scale(3.0)
    assert [first(1.0).item(), second(1.0).item()] == [2, 3]
    third = copy.deepcopy(first)
    third.w.assign(7.0)
    assert [third(1.0).item(), first(1.0).item()] == [7, 2]


@pytest.mark.parametrize(
    "calls, expected",
    [
        ([(X, 1.0), (X + 1, 2.0)], 1),
        ([(at.asarray(X), 1.0), (jnp.asarray(X + 1), 2.0)], 1),
        ([(X, 1.0), (at.asarray(X), 2.0), (X, 3.0)], 2),  # NumPy's arrays can be written to.
        ([(X, 1), (X[:2], 1), (X, 1)], 2),
        ([(X, 1), (X.astype(np.float16), 1)], 2),
        ([(X, 1), (X, 2), (X, True), (X, 1)], 3),
    ],
)
def test_retraces_on_shapes_dtypes_and_static_arguments_only(calls, expected):
    f, traces = counted(lambda x, k: x * k)
    for x, k in calls:
        np.testing.assert_array_equal(f(x, k).numpy(), np.asarray(x) * k)
    assert len(traces) == expected


def test_named_static_float_by_position_or_keyword():
    f, traces = counted(lambda x, k: x if k > 1 else -x, static_argnames="k")
    assert [f(1.0, 2.0).item(), f(1.0, 0.5).item(), f(1.0, k=0.5).item()] == [1, -1, -1]
    with pytest.raises(errors.InvalidArgumentError, match="cannot be static"):
        f(1.0, at.asarray(1.0))
    with pytest.raises(errors.InvalidArgumentError, match="'typo'"):
        at.function(lambda x: x, static_argnames="typo")


def test_repeated_retracing_warns_and_names_the_argument():
    f, _ = counted(lambda x, k: x)
    with warnings.catch_warnings(action="error"):
        for k in range(4):
            f(X, k)
    with pytest.warns(UserWarning, match="the argument 'k' changed"):
        f(X, 4)


def test_variables_are_read_afresh_and_updated_in_program_order():
    v, other = at.Variable(1.0), at.Variable(10.0)

    @at.function
    def f(given):
        before = v.read()
        given.assign_add(1.0)
        return before, v * 1.0

    def run(given):
        return [x.item() for x in f(given)]

    assert [run(v), run(other), run(v)] == [[1, 2], [2, 2], [2, 3]]
    v.assign(-1.0)
    assert (run(v), other.item()) == ([-1, 0], 11)
    v.destroy()
    with pytest.raises(errors.FailedPreconditionError, match="destroyed"):
        f(v)


def test_generator_gives_the_untraced_stream():
    rng, twin = at.random.default_rng(3), at.random.default_rng(3)
    captured = at.function(lambda: rng.normal(size=2))
    passed = at.function(lambda rng: rng.normal(size=2))
    for draw in (captured(), rng.normal(size=2), captured(), passed(rng), passed(rng)):
        np.testing.assert_allclose(draw.numpy(), twin.normal(size=2).numpy(), 1e-6)


def test_results_keep_their_identities():
    x, captured, v = at.asarray(X), at.asarray(X), at.Variable(X)

    @at.function
    def f(x, v):
        y = x * 2.0
        return x, captured, v, y, y

    for _ in range(2):
        results = f(x, v)
        assert all(a is b for a, b in zip(results, (x, captured, v, results[4]), strict=False))
        x = x + 1.0


def test_variable_may_be_created_on_the_first_call_only():
    made = []

    @at.function
    def f(x):
        made[:] = made or [at.Variable(x * 2.0)]
        return made[0].assign_add(x).read()

    assert [f(1.0).item(), f(5.0).item()] == [3, 8]
    with pytest.raises(errors.FailedPreconditionError, match="creates a Variable.*every call"):
        at.function(lambda x: at.Variable(x) * 2.0)(1.0)


def test_reading_or_leaking_a_traced_tensor():
    with pytest.raises(errors.FailedPreconditionError, match=r"bool\(\).*at\.cond"):
        at.function(lambda x: x if x > 0 else -x)(1.0)
    leaked = []
    at.function(lambda x: leaked.append(x * 2.0))(1.0)
    for use in (lambda x: x, lambda x: x + 1.0, at.function(lambda x: x + 1.0)):
        with pytest.raises(errors.FailedPreconditionError, match="leaked out"):
            use(leaked[0]).item()


@pytest.mark.parametrize("f", [lambda x: x[x > 0], at.nonzero, at.unique])
def test_shapes_that_depend_on_data_are_refused(f):
    with pytest.raises(errors.UnimplementedError, match=r"depends on the data.*at\.where"):
        at.function(f)(X)


def test_failed_trace_assigns_nothing():
    v = at.Variable(1.0)
    with pytest.raises(errors.InvalidArgumentError):
        at.function(lambda x: (v.assign(2.0), x + x[:2]))(X)
    assert v.item() == 1


def test_trace_gives_specs_with_unknown_sizes_and_runs_nothing():
    w, calls = at.Variable(np.ones((3, 2), np.float32)), at.Variable(0)

    @at.function
    def f(x):
        y = at.tanh(x @ w)
        return {"y": y, "total": at.sum(y, axis=0), "calls": calls.assign_add(1), "x": x}

    program = f.trace(at.TensorSpec((None, 3), at.float32))
    shapes = jax.tree.map(lambda spec: (spec.shape, spec.dtype.name), program.output_specs)
    assert shapes == {
        "y": ((None, 2), "float32"),
        "total": ((2,), "float32"),
        "calls": ((), "int32"),
        "x": ((None, 3), "float32"),
    }
    assert "float32[?, 2] = MatMul(" in program.as_text()
    assert calls.item() == 0


@pytest.mark.parametrize("f", [lambda x: x[100:], lambda x: x[::128], lambda x: x[50_000:]])
def test_a_size_that_varies_only_when_large_is_unknown(f):
    assert at.function(f).trace(at.TensorSpec((None, 3), at.float32)).output_specs.shape == (
        None,
        3,
    )


def test_program_text_has_no_addresses():
    mapped = at.define_op("Mapped", lambda x, *, fs: fs[0](x))
    f = at.function(lambda x: at.vmap(at.lift(jax.numpy.sin))(mapped(x, fs=(lambda x: x,))))
    text = f.trace(X).as_text()
    assert "Lift(" in text and "Mapped(" in text and "0x" not in text


def test_dicts_and_keywords_keep_their_order():
    @at.function
    def f(nest, **more):
        return {"z": at.stack([*nest["b"].values(), nest["a"], *more.values()]), "y": list(nest)}

    first = f({"b": {"q": 1.0, "p": 2.0}, "a": 3.0}, t=4.0, s=5.0)
    second = f({"a": 3.0, "b": {"p": 2.0, "q": 1.0}}, s=5.0, t=4.0)
    assert list(first) == list(second) == ["z", "y"]
    assert (first["z"].tolist(), first["y"]) == ([1, 2, 3, 4, 5], ["b", "a"])
    assert (second["z"].tolist(), second["y"]) == ([2, 1, 3, 5, 4], ["a", "b"])


@pytest.mark.parametrize(
    "record", [dataclasses.make_dataclass("Batch", ["x", "k"]), types.SimpleNamespace]
)
def test_changed_field_of_a_static_record_is_seen(record):
    f, traces = counted(lambda batch, _: batch.x * batch.k)
    batch = record(x=at.asarray(1.0), k=2.0)
    results = [f(batch), f(batch)]
    batch.x = at.asarray(5.0)
    results.append(f(batch))
    batch.k = 3.0
    assert [y.item() for y in [*results, f(batch)]] == [2, 2, 10, 15] and len(traces) == 3


def test_static_record_may_refer_to_itself():
    model = types.SimpleNamespace(w=at.Variable(2.0))
    model.root = model
    assert at.function(lambda model: model.root.w * 2.0)(model).item() == 4


def test_constant_array_in_the_results_is_new_on_every_call():
    f = at.function(lambda: np.zeros(2))
    f()[:] = 1
    assert f().tolist() == [0, 0]


@pytest.mark.parametrize("eq", [True, False])
@pytest.mark.parametrize("is_lazy", [True, False])
def test_layers_with_equal_fields_keep_their_own_weights(eq, is_lazy):
    @dataclasses.dataclass(eq=eq)
    class Dense:
        width: int

        def __call__(self, x):
            if not hasattr(self, "w"):
                self.w = at.Variable(next(initial))
            return self.w * x

    initial, layers = iter([1.0, 5.0]), [Dense(2), Dense(2)]
    for layer in [] if is_lazy else layers:
        layer(1.0)
    f = at.function(lambda layer, x: layer(x))
    assert [f(layer, 2.0) for layer in layers * 2] == [2, 10, 2, 10]


def test_objects_that_compare_by_name_keep_their_own_weights():
    class Named(str):
        pass

    a, b = Named("layer"), Named("layer")
    a.w, b.w = at.Variable(1.0), at.Variable(5.0)
    f = at.function(lambda layer: 2 * layer.w)
    assert [f(a), f(b)] == [2, 10]
