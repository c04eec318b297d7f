"""A draw is a function of its parameters once the seed is fixed, or for gamma, the quantile."""

import jax
import numpy as np
from scipy import special, stats

import autotape as at
from autotape.support.jax_trace import is_jax_staging
from tests.ops.record import Record, Sample, uniform


def subkey():
    state = jax.random.wrap_key_data(np.random.SeedSequence(7).generate_state(2))
    return jax.random.split(state)[1]


GENERATOR = at.random.default_rng(7)
SEEDED = GENERATOR.state.numpy()


def reseeded():
    """One generator for all records, since a traced function cannot create its own."""
    if is_jax_staging():  # Under `jax.jit`, only one that is made there may be drawn from.
        return at.random.default_rng(7)
    GENERATOR.state.assign(SEEDED)
    return GENERATOR


def draw(method, ops, reference, *samples, **options):
    def function(*args, **kwargs):
        return getattr(reseeded(), method)(*args, **kwargs)

    options = {"narrow_dtypes": ()} | options
    return Record(f"random.{method}", ops, reference, list(samples), function, **options)


def discrete(method, ops, reference, sample):
    def as_integers(*args, **kwargs):
        return np.asarray(reference(subkey(), *args, **kwargs), int)

    return draw(method, ops, as_integers, sample, differentiable=False)


def rescaled(method, noise, formula, count):
    """A draw that is `formula` of its `count` parameters and of one of JAX's standard draws."""

    def reference(*parameters):
        return formula(np.asarray(getattr(jax.random, noise)(subkey(), (3,))), *parameters)

    parameters = [uniform(3, low=0.5, high=1.5), uniform(low=2, high=3)]
    return draw(method, "", reference, Sample(*parameters[:count]))


SHAPES = np.array([[0.1, 0.7, 1.0], [2.5, 9.0, 60.0]])
P = np.array([0.25, 0.125, 0.625])


def gamma_at_fixed_quantiles(a):
    quantiles = special.gammainc(SHAPES, np.exp(jax.random.loggamma(subkey(), SHAPES)))
    return np.log(special.gammaincinv(SHAPES * a, quantiles)) * np.minimum(SHAPES, 1)


RECORDS = [
    *(
        rescaled(name, name, lambda z, loc, scale: loc + scale * z, 2)
        for name in ("laplace", "logistic", "gumbel")
    ),
    discrete("categorical", "", jax.random.categorical, Sample(uniform(4, 3))),
    rescaled("uniform", "uniform", lambda u, low, high: stats.uniform.ppf(u, low, high - low), 2),
    rescaled("lognormal", "normal", lambda z, mean, sigma: np.exp(mean + sigma * z), 2),
    rescaled("exponential", "exponential", np.multiply, 1),
    rescaled("rayleigh", "exponential", lambda e, a: stats.rayleigh.isf(np.exp(-e), scale=a), 1),
    rescaled("weibull", "exponential", lambda e, a: stats.weibull_min.isf(np.exp(-e), a), 1),
    rescaled("pareto", "exponential", lambda e, a: stats.lomax.isf(np.exp(-e), a), 1),
    rescaled("power", "exponential", lambda e, a: stats.powerlaw.ppf(np.exp(-e), a), 1),
    draw(
        "normal",
        "SplitKey RandomStandard",
        lambda loc, scale: (
            loc + scale * np.asarray(jax.random.normal(subkey(), np.shape(loc + scale)))
        ),
        Sample(uniform(2, 1), uniform(3, low=0.5)),
        Sample(uniform(), uniform(low=0.5)),
        Sample(uniform(0, 3), uniform(3, low=0.5)),
    ),
    Record(
        "random.standard_gamma",
        "RandomLogGamma LogGammaSlope",
        gamma_at_fixed_quantiles,
        [Sample(np.ones((2, 3)))],
        lambda a: at.log(reseeded().standard_gamma(a * SHAPES)) * np.minimum(SHAPES, 1),
        narrow_dtypes=(),
    ),
    draw(
        "permutation",
        "RandomPermutation",
        lambda x, axis: np.take(x, jax.random.permutation(subkey(), x.shape[axis]), axis),
        Sample(uniform(2, 3), axis=-1),
        Sample(uniform(0, 3), axis=0),
    ),
    draw(
        "choice",
        "RandomChoice",
        lambda x, size, p: x[np.asarray(jax.random.choice(subkey(), 3, size, p=p))],
        Sample(uniform(3), size=(2, 3), p=P),
    ),
    discrete(
        "integers",
        "RandomIntegers",
        lambda key, low, high, size: jax.random.randint(key, size, low, high),
        Sample(-3, np.array([4, 9, 100]), size=(2, 3)),
    ),
    discrete("poisson", "RandomPoisson", jax.random.poisson, Sample(P * 30)),
    discrete("binomial", "RandomBinomial", jax.random.binomial, Sample(20, P)),
    discrete("multinomial", "RandomMultinomial", jax.random.multinomial, Sample(20, P)),
]
