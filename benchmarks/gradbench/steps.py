"""Lists the problems, and makes a step of one for an engine."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from benchmarks.engines import Step
from benchmarks.gradbench.ba import ba
from benchmarks.gradbench.functions import FUNCTIONS
from benchmarks.gradbench.gmm import gmm
from benchmarks.gradbench.ht import ht
from benchmarks.gradbench.kmeans import kmeans
from benchmarks.gradbench.llsq import llsq
from benchmarks.gradbench.lse import lse
from benchmarks.gradbench.lstm import lstm
from benchmarks.gradbench.ode import ode
from benchmarks.gradbench.problem import Problem
from benchmarks.suite import JIT, Suite

PROBLEMS: dict[str, Callable[..., Problem]] = {
    problem.__name__: problem for problem in (gmm, lstm, ba, ht, kmeans, lse, llsq, ode)
}


def make_step(name: str, engine: str, **sizes: int) -> Step:
    """A step that computes the problem's value and derivative, and reads them into NumPy."""
    problem, xp = PROBLEMS[name](**sizes), FUNCTIONS[engine]()
    with jax.enable_x64(True):
        inputs = jax.tree.map(xp.tensor, problem.inputs)
    plain = functools.partial(problem.derive, xp)
    derive = jax.jit(plain) if engine == JIT else plain

    def step(_: int) -> dict[str, np.ndarray]:
        with jax.enable_x64(True):
            return {key: np.asarray(value) for key, value in derive(*inputs).items()}

    return step


SUITE = Suite(list(PROBLEMS), make_step, tolerance=1e-9, slow_to_compile=["lstm"])
