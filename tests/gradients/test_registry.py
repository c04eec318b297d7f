import weakref

import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors

X = np.array([1.0, -2.0, 3.0], np.float32)
cube = at.define_op("Cube", lambda x, *, scale=1.0: scale * x**3)
product = at.define_op("Product", lambda x, y: x * y)
double_and_triple = at.define_op("DoubleAndTriple", lambda x: (2 * x, 3 * x))


def child(name=None, factory=None, **options):
    registry = at.GradientRegistry(at.default_registry)
    if name:
        registry.register(name, factory, **options)
    return registry


def gradient(function, x, registry=None):
    x = at.asarray(x)
    with at.Tape(registry=registry) as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def scaling(factor):
    return lambda op: lambda g: factor * g


def test_second_registration_names_the_first_which_stays(execution):
    registry = child("Cube", scaling(2.0))
    with pytest.raises(errors.AlreadyExistsError, match=r"Cube.*test_registry\.py:\d+.*override"):
        registry.register("Cube", scaling(5.0))
    assert gradient(cube, 1.0, registry).item() == 2


def test_override_in_a_parent_reaches_a_child_that_has_used_the_rule(execution):
    parent = child()
    registry = at.GradientRegistry(parent)
    for _ in range(3):
        assert gradient(at.sin, 0.0, registry).item() == 1
    parent.register("Sin", scaling(2.0))
    assert gradient(at.sin, 0.0, registry).item() == 2
    parent.register("Sin", scaling(5.0), override=True)
    assert gradient(at.sin, 0.0, registry).item() == 5


def test_child_shadows_its_parent_for_guided_backprop(check):
    guided = child("Relu", lambda op: lambda g: at.where((g > 0) & (op.inputs[0] > 0), g, 0.0))

    def model(x, weights):
        return [gradient(lambda x: at.nn.relu(x) * weights, x, r) for r in (guided, None)]

    check(model, [X, np.array([-1.0, 2.0, 4.0])], [[0, 0, 4], [-1, 0, 4]])


def test_membership_and_iteration_include_the_parent_once():
    registry = child("Relu", scaling(1.0))
    factory = scaling(2.0)
    assert registry.register("Cube")(factory) is factory
    assert "Cube" in registry and "Mul" in registry and "Cube" not in at.default_registry
    assert sorted(registry) == sorted([*at.default_registry, "Cube"])


def test_lookup_runs_a_builtin_rule(execution):
    x, y = at.asarray(2.0), at.asarray(5.0)
    function = at.default_registry.lookup(at.ForwardOperation("Mul", [x, y], [x * y]))
    assert [g.item() for g in function(at.asarray(3.0))] == [15, 6]


def test_lookup_of_an_unknown_op():
    with pytest.raises(errors.NotFoundError, match="No gradient defined for op: Cube"):
        at.default_registry.lookup(at.ForwardOperation("Cube", [], []))


def test_missing_rule_raises_only_on_a_path_to_a_source(execution):
    x, w = at.asarray(2.0), at.asarray(5.0)
    with at.Tape(persistent=True) as tape:
        tape.watch([x, w])
        cubed = cube(x)
        y, unrelated = cubed * w, x * w
    assert [g.item() for g in tape.gradient(y, [w, cubed])] == [8, 5]
    assert tape.gradient(unrelated, x).item() == 5
    with pytest.raises(errors.NotFoundError, match="No gradient defined for op: Cube"):
        tape.gradient(y, x)


def test_missing_rule_after_a_stop_gradient_is_on_no_path(check):
    check(lambda x: gradient(lambda x: cube(at.stop_gradient(x)) * x, x), [X], X**3)


def test_user_op_never_borrows_the_rule_of_a_builtin_namesake(execution):
    with pytest.raises(errors.InvalidArgumentError, match="Sin.*another name"):
        gradient(at.define_op("Sin", lambda x: jnp.cos(x)), 1.0)


def test_ops_that_are_not_differentiable_give_none(check):
    registry = child()
    registry.register_not_differentiable("Cube")
    functions = [at.floor, at.argmax, lambda x: x > 0, cube, lambda x: at.floor(x) * x]
    check(lambda x: [gradient(f, x, registry) for f in functions], [X], [*[None] * 4, X])


def test_factory_runs_at_the_call_and_is_told_of_the_op(execution):
    seen = []
    registry = child("Cube", lambda op: seen.append(op) or (lambda g: g))
    x = at.asarray(2.0)
    with at.Tape(registry=registry) as tape:
        cube(x)
        assert not seen
        tape.watch(x)
        cube(x, scale=3.0)
        (op,) = seen
    assert (op.op_name, op.attrs, op.outputs[0].item()) == ("Cube", {"scale": 3.0}, 24)
    assert op.inputs[0] is x


@pytest.mark.parametrize("captures", [False, True])
def test_only_what_a_gradient_function_captures_is_kept(untraced, no_gc, captures):
    def factory(op):
        kept = op.inputs[0] if captures else 1.0
        return lambda g: g * kept

    x = at.asarray(2.0)
    with at.Tape(registry=child("Cube", factory)) as tape:
        tape.watch(x)
        middle = x + 1.0
        y = cube(middle)
    middle = weakref.ref(middle)
    assert (middle() is not None) == captures
    assert tape.gradient(y, x).item() == (3 if captures else 1)


def test_skip_input_indices_are_the_untracked_inputs(execution):
    skipped = []

    def factory(op):
        skipped.append(tuple(op.skip_input_indices))
        x, y = op.inputs
        return lambda g: [
            None if i in op.skip_input_indices else g * other for i, other in enumerate((y, x))
        ]

    registry = child("Product", factory)
    functions = [lambda x: product(x, 3.0), lambda x: product(5.0, x), lambda x: product(x, x)]
    assert [gradient(f, 2.0, registry).item() for f in functions] == [3, 5, 4]
    assert skipped == [(1,), (0,), ()]


@pytest.mark.parametrize("none_indices", [(), (1,)])
def test_output_without_a_gradient_gets_zeros_or_none(execution, none_indices):
    received = []

    def rule(first, second):
        received.append(second if second is None else second.tolist())
        return 2 * first

    registry = child("DoubleAndTriple", lambda op: rule, none_indices=none_indices)
    assert gradient(lambda x: double_and_triple(x)[0], X, registry).tolist() == [2, 2, 2]
    assert received == [None if none_indices else [0, 0, 0]]


@pytest.mark.parametrize(
    "name, indices",
    [
        ("SoftmaxCrossEntropyWithLogits", {1}),
        ("SparseSoftmaxCrossEntropyWithLogits", {1}),
        ("FusedBatchNorm", {1, 2, 3, 4}),
    ],
)
def test_builtin_none_indices(name, indices):
    assert at.default_registry._entry(name).none_indices == indices


def test_rule_is_not_called_when_no_output_got_a_gradient(execution):
    registry = child("DoubleAndTriple", lambda op: lambda *g: pytest.fail("the rule ran"))
    result = gradient(lambda x: at.floor(double_and_triple(x)[0]) * x, 2.0, registry)
    assert result.item() == 4


def test_result_is_summed_over_broadcast_axes_and_cast(check):
    registry = child("Product", lambda op: lambda g: (g * op.inputs[1], None))

    def model(x, y):
        return gradient(lambda x: product(x, y), x, registry)

    result = check(model, [np.ones((3, 1), np.float16), np.ones((2, 3, 4))], np.full((3, 1), 8))
    assert result.dtype == np.float16


@pytest.mark.parametrize(
    "rule, message",
    [
        (lambda g: g[:2], r"Cube.*shape \(2,\) for input 0"),
        (lambda g: at.sum(g), r"Cube.*shape \(\) for input 0"),
        (lambda g: (g, g), "Cube.*2 gradients.*1 input"),
        (lambda g: "g", "Cube.*str for input 0"),
    ],
)
def test_bad_result_names_the_op_and_input(execution, rule, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        gradient(cube, X, child("Cube", lambda op: rule))


def test_user_rule_runs_on_every_pass(execution):
    factors = iter(range(6))
    registry = child("Cube", lambda op: lambda g: g * next(factors))
    assert [gradient(cube, 1.0, registry).item() for _ in range(6)] == [0, 1, 2, 3, 4, 5]


def test_second_order_flows_through_what_a_factory_computed(check):
    def factory(op):
        slope = 3 * op.outputs[0] / op.inputs[0]
        return lambda g: g * slope

    registry = child("Cube", factory)
    check(lambda x: gradient(lambda x: gradient(cube, x, registry), x, registry), [X], 6 * X)


def test_second_order_flows_through_an_output_that_was_dropped(check):
    exps = at.define_op("Exps", lambda x: (jnp.exp(x) + 1, jnp.exp(x)))
    registry = child("Exps", lambda op: lambda g, h: (g + h) * op.outputs[1])

    def slope(x):
        return gradient(lambda x: exps(x)[0], x, registry)

    check(lambda x: gradient(slope, x, registry), [X], np.exp(X))


CLOSURES = {
    "exported": lambda x, w: x * w.jax(),
    "converted": lambda x, w: x * jnp.asarray(w),
    "operand": lambda x, w: (at.asarray(x) * w).jax(),
    "computed": lambda x, w: x * (w * 2.0).numpy(),
}


@pytest.mark.parametrize("mode", at.testing.MODES)
@pytest.mark.parametrize("make", [at.asarray, at.Variable])
@pytest.mark.parametrize("name", CLOSURES)
def test_kernel_that_closes_over_an_operand_is_refused(mode, make, name):
    w = make(X)
    scaled = at.define_op("Scaled", lambda x: CLOSURES[name](x, w))
    with pytest.raises(errors.InvalidArgumentError, match="Scaled.*Pass it as a positional"):
        at.testing.run_model(scaled, [X], mode)


def test_kernel_may_close_over_arrays_and_use_ops_on_its_arguments(check):
    wave = at.define_op("Wave", lambda x: X * at.sin(2.0 * at.asarray(x)).jax())
    check(wave, [X], X * np.sin(2 * X))
