"""What an accelerator's programs take from the host. They are lowered for it, which needs none."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape.backends import platforms, policy
from autotape.backends.xla.program import Program
from benchmarks.engines import AUTOTAPE
from benchmarks.workloads import WORKLOADS, sizes_of

pytestmark = pytest.mark.usefixtures("accelerator", "no_failed_program")
SMALL = {"steps": 20, "shortest": 19, "longest": 20, "blocks": 1, "side": 8}


@pytest.fixture(autouse=True)
def compiled():
    with at.execution_mode("compiled"):
        yield


def training_step(name, transform):
    """A function that runs one step on each batch, and gives the last loss."""
    sizes = {key: SMALL.get(key, 4) for key in sizes_of(name)}
    workload = WORKLOADS[name](**sizes | ({"steps": 300} if name == "long_ode" else {}))
    parameters = jax.tree.map(at.Variable, workload.parameters)
    batches = jax.tree.map(at.asarray, workload.batches)

    @transform
    def step(batch):
        with at.Tape() as tape:
            loss = workload.loss(AUTOTAPE, parameters, batch)
        for key, gradient in tape.gradient(loss, parameters).items():
            parameters[key].assign_sub(0.01 * gradient)
        return loss

    return lambda: [step(batch).item() for batch in batches]


@pytest.fixture
def launches(monkeypatch):
    """Each program's jitted function and arguments. It gives zeros, so nothing is compiled."""
    launches, compile = [], Program._compile

    def recording(*arguments, **options):
        jitted = compile(*arguments, **options)

        def launch(*values):
            launches.append((jitted, values))
            shapes = jitted.eval_shape(*values)
            return [jax.device_put(np.zeros(y.shape, y.dtype)) for y in shapes]

        return launch

    monkeypatch.setattr(Program, "_compile", recording)
    return launches


def lowered(jitted, arguments, platform):
    return jitted.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("transform", [lambda f: f, at.function], ids=["tape", "function"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_step_lowers_and_takes_one_array_from_the_host(name, transform, launches):
    run = training_step(name, transform)
    run(), run()  # Data moves to the device when it comes a second time.
    launches.clear()
    steps = len(run())
    # A tape with masks looks for NaN in its gradients, so the update is a program of its own.
    has_masks = name in ("lstm", "ragged", "transformer") and transform is not at.function
    assert len(launches) == steps * (1 + has_masks)
    for number, (jitted, arguments) in enumerate(launches):
        is_update = has_masks and number % 2 == 0  # Of the step before, since nothing read it
        assert sum(not isinstance(x, jax.Array) for x in arguments) <= 1
        for platform in ("cuda", "tpu"):
            text = lowered(jitted, arguments, platform)
            assert "callback" not in text
            conditions = re.findall(r"cond \{\n(.*?)\} do", text, re.DOTALL)
            has_loop = name in ("ode", "lstm", "ragged", "long_ode") and not is_update
            assert bool(conditions) == has_loop
            for condition in conditions:
                assert re.search(r"(%\w+) = stablehlo.constant.*LT, %\w+, \1\b", condition, re.S)


@pytest.mark.skipif("jax.default_backend() != 'cpu'")
def test_loops_with_fixed_trips_agree_with_the_interpreter(monkeypatch, describe_cpu_as):
    def losses():
        with jax.enable_x64(True):  # The counter of a loop is then wider than its indices.
            run = training_step("lstm", lambda f: f)
            return [run() for _ in range(3)]

    actual = losses()
    describe_cpu_as(platforms.CPU)
    monkeypatch.setattr(policy._accounts, "_entries", {})
    with at.execution_mode("deferred"):
        runs = at.stats().program_runs
        np.testing.assert_allclose(actual, losses(), rtol=1e-4)
        assert at.stats().program_runs == runs


def test_nested_loops_and_their_changing_numbers(launches, monkeypatch):
    def model(x):
        for outer in range(6):
            for inner in range(24):
                x = at.sin(x) * (1.0 + inner / 50) + x[inner % 3]
            x = at.tanh(x) + outer
        return x.numpy()

    x = at.asarray(jnp.asarray([0.1, 0.2, 0.3]))
    model(x)
    ((jitted, arguments),) = launches
    assert sum(type(x) is np.ndarray for x in arguments) == 1
    assert "stablehlo.while" in lowered(jitted, arguments, "cuda")
    with at.execution_mode("eager"), monkeypatch.context() as patch:
        patch.setattr(Program, "_compile", lambda _, function, *__: jax.jit(function))
        np.testing.assert_allclose(jitted(*arguments)[0], model(x), rtol=1e-4)


@pytest.mark.parametrize("x64", [False, True])
def test_numbers_of_every_type_arrive_exactly(x64):
    bound = 2 ** (63 if x64 else 31)
    numbers = [True, False, -1, bound - 1, -bound, 2**31 - 5, 0.1, -0.0, np.inf, np.nan, 1.1 - 2.3j]
    with jax.enable_x64(x64):
        yes = at.asarray(jnp.asarray(True))
        results = [at.where(yes, number, number) for number in numbers]
        for result, number in zip(results, numbers, strict=True):
            expected = np.asarray(jnp.asarray(number))
            assert (result.dtype, result.numpy().tobytes()) == (expected.dtype, expected.tobytes())
