import jax
import numpy as np
import pytest

from benchmarks.engines import JAX
from benchmarks.parallel import ENGINES, main
from benchmarks.workloads import mlp


@pytest.mark.parametrize("engine", ENGINES)
def test_matches_the_whole_batch_on_one_device(engine):
    workload = mlp(inputs=3, hidden=3, classes=3, batch=4)
    differentiate = jax.value_and_grad(lambda p: workload.loss(JAX, p, workload.batches[0]))
    loss, gradients = jax.jit(differentiate)(workload.parameters)
    got = ENGINES[engine](workload, jax.devices()[:2])(0)
    assert got.keys() == {"loss", *gradients}
    for key, expected in ({"loss": loss} | gradients).items():
        np.testing.assert_allclose(got[key], expected, rtol=1e-4, atol=1e-6, err_msg=key)


def test_refuses_devices_that_cannot_share_the_batch(capsys):
    with pytest.raises(SystemExit):
        main(["--devices", "3"])
    assert "must divide" in capsys.readouterr().err
