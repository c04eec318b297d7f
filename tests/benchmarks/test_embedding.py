import numpy as np
import pytest

from benchmarks.embedding import RATE, WIDTH, ours


@pytest.mark.parametrize(
    ("update", "moved"),
    [("assign_sub", 2 * RATE), ("sgd", 2 * RATE), ("adagrad", 2 * RATE / 4.1**0.5)],
)
def test_a_step_moves_a_row_towards_one(update, moved):
    step, ids = ours(update, 10_000), np.array([5])
    assert [step(ids), step(ids)] == pytest.approx([WIDTH, WIDTH * (1 - moved) ** 2], rel=1e-5)
