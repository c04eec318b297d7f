import jax
import pytest

from autotape import errors
from autotape.parallel import cluster


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setattr(cluster, "_exchange", lambda note: [note])
    monkeypatch.setattr(cluster, "_failure", None)


def collective(message=None):
    with cluster.collective(b"", "AllSum", confirm=False):
        if message:
            raise jax.errors.JaxRuntimeError(message)


@pytest.mark.parametrize(
    "message",
    [
        "UNKNOWN: Gloo all-reduce failed: Connection closed by peer",
        "INTERNAL: NCCL operation ncclGroupEnd() failed: remote process exited",
    ],
)
def test_error_of_the_transport_means_a_lost_process_and_is_final(message):
    for text in (message, None):
        with pytest.raises(errors.UnavailableError, match="Another process died"):
            collective(text)


def test_other_errors_keep_their_type():
    with pytest.raises(jax.errors.JaxRuntimeError, match="Out of memory"):
        collective("RESOURCE_EXHAUSTED: Out of memory")
