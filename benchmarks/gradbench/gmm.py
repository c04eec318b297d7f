"""The log posterior of a Gaussian mixture with a Wishart prior, and its gradient."""

import math
from typing import Any

import numpy as np
from scipy.special import multigammaln

from benchmarks.gradbench.problem import Functions, Problem, gradient_problem

GAMMA, EXTRA_FREEDOM = 1.0, 0  # The prior's


def gmm(*, dimensions: int = 20, components: int = 25, points: int = 1000) -> Problem:
    """Each precision's triangular factor is given as a log diagonal and the entries below it."""
    columns, rows = np.triu_indices(dimensions, 1)
    freedom = dimensions + EXTRA_FREEDOM + 1
    prior_constant = freedom * dimensions * math.log(GAMMA / math.sqrt(2))
    prior_constant -= float(multigammaln(freedom / 2, dimensions))
    constant = components * prior_constant - points * dimensions * math.log(2 * math.pi) / 2

    def objective(
        xp: Functions, x: Any, logits: Any, means: Any, log_diagonals: Any, below: Any
    ) -> Any:
        diagonals, log_determinants = xp.exp(log_diagonals), xp.sum(log_diagonals, 1)
        lower = xp.zeros((components, dimensions, dimensions))
        lower = xp.set_item(lower, np.s_[:, rows, columns], below)
        offsets = x[:, None, :] - means[None]
        whitened = diagonals * offsets + xp.einsum("kij,nkj->nki", lower, offsets)
        scores = logits + log_determinants - 0.5 * xp.sum(whitened**2, 2)
        likelihood = xp.sum(xp.logsumexp(scores, 1)) - points * xp.logsumexp(logits, 0)
        norms = xp.sum(diagonals**2, 1) + xp.sum(below**2, 1)
        prior = xp.sum(EXTRA_FREEDOM * log_determinants - 0.5 * GAMMA**2 * norms)
        return constant + likelihood + prior

    rng = np.random.default_rng(0)
    parameters = {
        "logits": rng.normal(size=components),
        "means": rng.random((components, dimensions)),
        "log_diagonals": rng.normal(size=(components, dimensions)),
        "below": rng.normal(size=(components, len(rows))),
    }
    return gradient_problem(objective, parameters, rng.normal(size=(points, dimensions)))
