import copy
import random
import sys

import numpy as np
import pytest

import autotape as at

RUN_ONCE = {
    "vmap": lambda draw: at.vmap(lambda x: x + draw())(at.zeros(3)),
    "scan": lambda draw: at.function(lambda: at.scan(lambda c, _: (c, draw()), 0, length=3)[1])(),
}


@pytest.mark.parametrize("way", RUN_ONCE)
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().normal(),
        lambda seed=None: np.random.default_rng(seed).normal(),
        lambda: np.random.Generator(np.random.PCG64()).normal(),
        lambda: np.random.RandomState().normal(),
        lambda: random.Random().random(),
    ],
)
def test_a_generator_without_a_seed_cannot_be_made_in_code_that_runs_once(way, draw):
    with pytest.raises(at.errors.AutotapeError, match="without a seed"):
        RUN_ONCE[way](draw)
    assert sys.getprofile() is None


@pytest.mark.parametrize("way", RUN_ONCE)
@pytest.mark.parametrize(
    "draw",
    [
        lambda seed=0: (
            np.random.default_rng(0) if seed == 0 else np.random.default_rng()
        ).random(),
        lambda: np.random.RandomState(0).random(),
        lambda: np.random.Generator(np.random.Philox(key=1)).random(),
        lambda: copy.deepcopy(np.random.default_rng(0)).random(),
        lambda: random.Random(0).random(),
    ],
)
def test_a_seeded_one_gives_what_a_loop_would(way, draw):
    np.testing.assert_allclose(RUN_ONCE[way](draw).numpy(), [draw()] * 3, rtol=1e-6)


def test_autotapes_own_generator_differs_for_each_element():
    assert len(set(RUN_ONCE["vmap"](lambda: at.random.default_rng().normal()).tolist())) == 3
