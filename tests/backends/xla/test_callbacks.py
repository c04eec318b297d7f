"""A process whose JAX has no CPU backend, as under JAX_PLATFORMS=cuda."""

import jax
import pytest

import autotape as at
from autotape import errors

double = at.define_host_op("Double", lambda x: 2 * x, lambda x: x)


@pytest.fixture(autouse=True)
def no_cpu_backend(accelerator, monkeypatch):
    local_devices = jax.local_devices

    def without_cpu(process_index=None, backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices(process_index, backend)

    def refuse(*_, **__):
        raise AssertionError("A callback was traced.")

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    monkeypatch.setattr(jax, "pure_callback", refuse)


def needs_cpu():
    return pytest.raises(errors.FailedPreconditionError, match='JAX_PLATFORMS="cuda,cpu"')


@pytest.mark.parametrize("mode", ["eager", "deferred", "compiled"])
@pytest.mark.parametrize("transform", [lambda f: f, at.function])
def test_host_op_runs_between_kernels(mode, transform):
    function = transform(lambda x: double(x + 1.0) * 3.0)
    with at.execution_mode(mode):
        assert [function(at.asarray(1.0)).item() for _ in range(2)] == [12, 12]


def test_host_op_in_traced_control_flow_says_what_is_missing():
    function = at.function(lambda x: at.cond(x > 0, lambda: double(x), lambda: x))
    with needs_cpu():
        function(at.asarray(1.0)).item()


def test_check_works_untraced_and_says_what_is_missing_when_traced():
    def checked(x):
        return at.check_numerics(at.log(x), "the log")

    assert checked(at.asarray(1.0)).item() == 0
    with pytest.raises(errors.InvalidArgumentError, match="the log"):
        checked(at.asarray(-1.0))
    with needs_cpu():
        at.function(checked)(at.asarray(-1.0))
