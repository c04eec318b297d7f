import contextlib

import jax
import numpy as np
import pytest

import autotape as at
from tests.lines import line

MODES = pytest.mark.parametrize("mode", at.testing.MODES)


@contextlib.contextmanager
def anomaly(kind=at.errors.NumericsError):
    """Gives a list, which gets the message."""
    message = []
    with pytest.raises(kind) as caught, at.detect_anomalies():
        yield message
    message.append(str(caught.value))


def run(model, mode, *inputs):
    return at.testing.run_model(model, [np.array(x, np.float32) for x in inputs], mode)


@MODES
def test_forward_nan_is_traced_to_the_first_op(mode):
    def model(x):
        bad = at.log(x)  # log
        return at.sqrt(bad - 9.0)

    run(model, mode, [[1, 1], [-2, -3]])
    with anomaly() as message:
        run(model, mode, [[1, 1], [-2, -3]])
    assert message[0].startswith(
        f"Log(float32 of shape (2, 2)), called at {line('log')}, made NaN at index (1, 0) of "
        "float32[2, 2] (2 of 4 elements). Its inputs there: -2.0."
    )


@MODES
def test_detection_inside_a_model_sees_an_op_whose_result_is_dropped(mode):
    def model(x):
        with at.detect_anomalies():
            return at.grad(lambda x: at.log(x))(x)  # log

    with pytest.raises(FloatingPointError) as caught:
        run(model, mode, -1)
    assert f"called at {line('log')}," in str(caught.value)


@MODES
def test_inf_in_a_gradient_names_the_forward_line(mode):
    def loss(x):
        root = at.sqrt(x)  # sqrt
        return at.sum(root * 2.0)

    for _ in range(2):  # So that the pass is cached
        run(at.grad(loss), mode, [1, 0])
    with anomaly() as message:
        run(at.grad(loss), mode, [1, 0])
    assert message[0].startswith(
        f"The gradient of Sqrt(float32 of shape (2,)) for input 0, called at {line('sqrt')}, made "
        "inf at index (1,)"
    )
    assert "nan_safe" not in message[0]


@MODES
def test_zero_times_inf_suggests_nan_safe_which_cures_it(mode):
    def model(x, nan_safe=False):
        with at.Tape(nan_safe=nan_safe) as tape:
            tape.watch(x)
            y = at.sqrt(x) ** 4
        return tape.gradient(y, x)

    with anomaly() as message:
        run(model, mode, [0, 4])
    assert "gradient of Sqrt" in message[0] and "nan_safe=True" in message[0]
    with at.detect_anomalies():
        assert run(lambda x: model(x, True), mode, [0, 4]).tolist() == [0, 8]


@MODES
def test_deliberate_mask_is_no_anomaly(mode):
    def loss(x):
        masked = at.where(at.asarray([True, True, False]), x, -at.inf) + at.log(at.ones(3))
        return at.nn.softmax(masked)[0] + at.nn.log_softmax(x + at.asarray([0, 0, -at.inf]))[0]

    with at.detect_anomalies():
        np.testing.assert_allclose(run(at.grad(loss), mode, [1, 1, 5]), [0.75, -0.75, 0], 1e-6)


@MODES
def test_second_order(mode):
    def f(x):
        return x**1.5  # power

    with at.detect_anomalies():
        assert run(at.grad(f), mode, 0) == 0
    with anomaly() as message:
        run(at.grad(at.grad(f)), mode, 0)
    assert f"in the gradient of Pow, called at {line('power')}, made inf" in message[0]


@pytest.mark.parametrize("wrap", [at.function, at.checkpoint])
def test_tape_around_traced_code(wrap):
    def f(x):
        return at.sum(at.sqrt(x))  # sqrt

    gradient = at.grad(wrap(f))
    gradient(at.ones(2))
    with at.detect_anomalies():
        assert gradient(at.ones(2)).tolist() == [0.5, 0.5]
        at.grad(lambda x: at.sum(gradient(x)))(at.ones(2))
    with anomaly() as message:
        gradient(at.zeros(2))
    assert f"Sqrt(float32 of shape (2,)) for input 0, called at {line('sqrt')}," in message[0]
    assert gradient(at.zeros(2)).tolist() == [np.inf, np.inf]


def test_traced_control_flow():
    @at.function
    def f(x):
        def step(carry, _):
            root = at.cond(carry < 9, lambda: at.sqrt(carry), lambda: at.log(-carry))  # cond
            return root - 1.0, None

        return at.scan(step, x, length=2)[0]

    with at.detect_anomalies():
        assert f(4.0).item() == 0
    for start, subject in [(0.25, "Sqrt"), (1.0, "The gradient of Sqrt")]:
        with anomaly() as message:
            at.grad(f)(start)
        assert message[0].startswith(subject) and line("cond") in message[0]


def test_checks_survive_when_a_traced_python_loop_is_rolled():
    @at.function
    def f(x):
        for _ in range(30):
            at.sqrt(x)
            x = x - 1.0
        return x

    with at.detect_anomalies():
        assert f(40.0).item() == 10
    with anomaly() as message:
        f(20.5)
    assert "Its inputs there: -0.5." in message[0]


def test_failed_function_assigns_nothing():
    w = at.Variable(-1.0)
    with anomaly():
        at.function(lambda: w.assign(at.log(w)).read())()
    assert w.item() == -1


def test_forward_mode_and_batches():
    x = at.asarray([1.0, 0.0])
    with at.detect_anomalies():
        assert at.jvp(at.sqrt, [4.0], [1.0])[1].item() == 0.25
    with anomaly() as message:
        at.jvp(lambda x: at.sqrt(x), [x], [at.ones(2)])  # jvp
    assert f"gradient of Sqrt, called at {line('jvp')}," in message[0]
    with anomaly() as message:
        at.vmap(at.log)(x - 0.5)
    assert "at index () of float32[], in batch element (1,)" in message[0]
    with anomaly() as message:
        at.jacobian(at.sqrt)(x)
    assert "Sqrt" in message[0]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_parallel_device_names_the_component_and_stays_usable(wrap):
    device = at.ParallelDevice(jax.devices()[:3])
    f = wrap(lambda x: device.all_sum(at.sqrt(x)))
    with anomaly() as message:
        f(device.pack([1.0, -1.0, -4.0]))
    assert "Its inputs there: -1.0." in message[0] and "component 1 " in message[0]
    with anomaly() as message:
        at.grad(f)(device.pack([1.0, 1.0, 0.0]))
    assert message[0].startswith("The gradient of Sqrt") and "component 2 " in message[0]
    with at.detect_anomalies():
        assert f(device.pack([1.0, 4.0, 9.0])).item() == 6


def test_nan_that_was_passed_in_is_not_blamed_on_an_op():
    x = at.asarray([np.nan, -1.0])
    with at.detect_anomalies():
        assert at.nansum(at.exp(x * 0.0)).item() == 1
        at.grad(lambda x: at.sum(at.exp(x)))(x)
    with anomaly() as message:
        at.log(x)
    assert "index (1,)" in message[0]


def test_nan_that_a_function_masks_for_itself_is_no_anomaly():
    with at.detect_anomalies():
        assert at.modf(at.inf)[0].item() == 0
        assert at.linalg.cond(at.zeros((2, 2))).item() == np.inf


def test_gradient_that_overflows_in_a_cast():
    with anomaly() as message:
        at.grad(lambda x: x.astype(at.float32) * 1e6)(at.asarray(1.0, at.float16))  # cast
    assert f"in the gradient of Cast, called at {line('cast')}, made inf" in message[0]


def test_rules_and_hooks_of_users():
    @at.custom_gradient
    def spoilt(x):
        return x, lambda g: g / 0.0

    with anomaly() as message:
        at.grad(spoilt)(1.0)
    assert message[0].startswith("The gradient of spoilt(")
    w = at.Variable(1.0)
    with anomaly() as message, at.Tape() as tape:
        tape.hook(w, lambda g: at.log(-g))  # hook
        tape.gradient(w * 2.0, w)
    assert f"in the gradient of a hook, called at {line('hook')}," in message[0]


def test_backward_pass_of_a_tape_recorded_earlier():
    w = at.Variable(0.0)
    with at.Tape() as tape:
        y = at.sqrt(w)
    with anomaly() as message:
        tape.gradient(y, w)
    assert "recorded before detect_anomalies began" in message[0]


@MODES
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: x.at[i].set(0.0),
        lambda x, i: at.nn.one_hot(i, 2),
        lambda x, i: at.nn.sparse_softmax_cross_entropy_with_logits(labels=i, logits=x),
    ],
)
def test_computed_index_out_of_range(mode, use):
    def model(x):
        return use(x, at.argmax(x) + 1)

    with at.detect_anomalies():
        run(model, mode, [2, 1])
    with anomaly(at.errors.OutOfRangeError) as message:
        run(model, mode, [1, 2])
    assert f"size 2 at {__file__}:{use.__code__.co_firstlineno}: 2 at index ()" in message[0]


def test_narrow_index_of_a_long_axis_is_in_range():
    with at.detect_anomalies():
        assert at.arange(300)[at.asarray(100, at.int8) + 1].item() == 101


@MODES
def test_check_numerics(mode):
    def f(x):
        return at.sum(at.sqrt(at.check_numerics(x, "input")))  # check

    gradient = at.grad(f)
    for _ in range(2):
        assert run(gradient, mode, [4, 1]).tolist() == [0.25, 0.5]
    for x, start in [([1, -np.inf], "input"), ([1, 0], "The gradient of input")]:
        with pytest.raises(at.errors.InvalidArgumentError) as caught:
            run(gradient, mode, x)
        assert str(caught.value).startswith(f"{start}: check_numerics at {line('check')} found")
        assert "inf at index (1,) of float32[2]" in str(caught.value)


@pytest.mark.parametrize("in_branch", [False, True])
def test_check_in_traced_code_that_returns_nothing(in_branch):
    def check(x):
        at.check_numerics(x, "x")

    f = at.function(lambda x: at.cond(x != 0, check, lambda x: None, x) if in_branch else check(x))
    f(1.0)
    with pytest.raises(at.errors.NumericsError, match="found inf"):
        f(np.inf)


def test_check_numerics_takes_nests_and_wants_a_message():
    checked = at.check_numerics({"count": 3, "empty": np.zeros(0), "z": 1j}, "state")
    assert (checked["count"].item(), checked["z"].item()) == (3, 1j)
    with pytest.raises(at.errors.NumericsError, match="found NaN"):
        at.check_numerics([1.0, at.asarray(np.nan, at.bfloat16)], "state")
    with pytest.raises(at.errors.InvalidArgumentError, match="must be a string"):
        at.check_numerics(1.0, None)
