"""`rvs`, by reparameterisation: SciPy draws, and each draw then moves with the parameters.

By a shape it moves so that its quantile stays the same. That gives an unbiased derivative of an
expectation, whichever way SciPy drew it.
"""

import copy
from typing import Any

import numpy as np
import scipy.stats

from autotape.gradients.plan import Mask
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import adopted
from autotape.scipy._scientific.distributions import continuous
from autotape.scipy._scientific.distributions.masks import floats
from autotape.scipy._scientific.distributions.parameters import parameters_of
from autotape.scipy._scientific.formulas import copies, is_constant, require_known, with_value
from autotape.scipy._scientific.rules import numbers, pass_options, with_rule
from autotape.scipy._scientific.versions import unsupported
from autotape.tape import Tape

_CIRCULAR = ("vonmises", "wrapcauchy")  # SciPy may take whole turns off their draws.


def _source(random_state: Any) -> Any:
    """`autotape.numpy`'s generator would give SciPy arrays of its own."""
    if isinstance(random_state, np.random.Generator):
        return np.random.Generator(random_state.bit_generator)
    return copies(random_state)


def _at_its_quantile(name: str, z: np.ndarray, shapes: list[Any]) -> Any:
    """Draws of the standard form, as functions of the shapes."""
    family = continuous.FAMILIES[name]
    low, high = family.support
    is_inside = (z > low) & (z < high)  # Rounding may put a draw at an end, where it stays.
    inner = np.clip(0.5, low + 0.5, high - 0.5)

    def rule(gradients: list[Any], inputs: list[Any], outputs: list[Any], wanted: Mask) -> Any:
        point, sources = np.where(is_inside, outputs[0], inner), [x.copy() for x in inputs]
        with np.errstate(all="ignore"):
            with Tape(watch_accessed_variables=False, **pass_options()) as tape:
                tape.watch([x for x, is_wanted in zip(sources, wanted, strict=True) if is_wanted])
                log_mass = asarray(family.probability(point, *sources, upper=False, logged=True))
            seed = np.exp(log_mass - family.log_density(point, *inputs)) * is_inside
            return tape.gradient(log_mass, sources, -gradients[0] * seed, "zero")

    # Constant shapes stay small, and the others get a slope for each draw.
    shapes = [x if is_constant(x) else np.broadcast_to(x, z.shape) for x in shapes]
    return with_rule(f"{name}.rvs", shapes, [z], rule)[0]


def univariate(name: str, *args: Any, random_state: Any = None, **kwargs: Any) -> Any:
    real, label = getattr(scipy.stats, name), f"{name}.rvs"
    require_known(label, args, kwargs)
    source = _source(real.random_state if random_state is None else random_state)
    shapes, loc, scale, _ = parameters_of(name, args, kwargs)
    if not is_constant(shapes, loc, scale) and not isinstance(real, scipy.stats.rv_continuous):
        raise unsupported(label, "recorded parameters, since its draws are integers")
    if not is_constant(shapes) and name not in continuous.FAMILIES:
        raise unsupported(label, "a recorded shape parameter")
    twin = np.random.RandomState() if source is np.random else copy.deepcopy(source)
    if source is np.random:
        twin.set_state(np.random.get_state(legacy=False))
    x = real.rvs(*copies(args), **copies(kwargs), random_state=source)
    if is_constant(shapes, loc, scale):
        return adopted(x)
    # The same numbers again, in the standard form, which a small scale would round away in `x`.
    z = np.asarray(real.rvs(*copies(shapes), size=np.shape(x), random_state=twin))
    expected = z * numbers(scale) + numbers(loc)
    if name not in _CIRCULAR and not np.allclose(x, expected, 1e-6, equal_nan=True):
        raise unsupported(label, "parameters at which loc and scale do more than shift and scale")
    standard = z if is_constant(shapes) else _at_its_quantile(name, z, shapes)
    return with_value(label, standard * scale + loc, x)


def multivariate_normal(
    mean: Any = None, cov: Any = 1, size: Any = 1, random_state: Any = None
) -> Any:
    name, real = "multivariate_normal.rvs", scipy.stats.multivariate_normal
    require_known(name, mean, cov)
    x = real.rvs(*copies((mean, cov, size)), _source(random_state))
    known = real(*copies((mean, cov)), allow_singular=True)
    offsets = np.reshape(x, (-1, known.dim)) - known.mean
    if not is_constant(cov):
        cov = floats(cov)
        cov = cov * np.eye(known.dim) if cov.ndim < 2 else (cov + cov.T) / 2
        if known.cov_object.rank < known.dim:
            raise unsupported(name, "a singular cov that is recorded")
        # NumPy scales the eigenvectors. Where those jump, any other root of `cov` does as well.
        spectrum = np.linalg.eigvalsh(numbers(cov))
        if np.all(np.diff(spectrum) > 1e-6 * spectrum[1:]):
            values, vectors = np.linalg.eigh(cov)
            root = vectors * np.sqrt(values)
        else:
            root = np.linalg.cholesky(cov)
        offsets = np.linalg.solve(numbers(root), offsets.T).T @ root.T
    return with_value(name, offsets + (0.0 if mean is None else floats(mean).reshape(-1)), x)


def dirichlet(alpha: Any, size: Any = 1, random_state: Any = None) -> Any:
    require_known("dirichlet.rvs", alpha)
    x = scipy.stats.dirichlet.rvs(*copies((alpha, size)), _source(random_state))
    if is_constant(alpha) or x.shape[-1] == 1:
        return adopted(x)
    # Each part's share of itself and those after it is an independent beta variate.
    alpha, rests = floats(alpha), np.cumsum(x[..., ::-1], -1)[..., :0:-1]
    shares = x[..., :-1] / np.where(rests > 0, rests, 1)
    shares = _at_its_quantile("beta", shares, [alpha[:-1], np.cumsum(alpha[::-1])[-2::-1]])
    ones = np.ones((*x.shape[:-1], 1))
    left = np.cumprod(np.concatenate([ones, 1 - shares], -1), -1)
    return with_value("dirichlet.rvs", np.concatenate([shares, ones], -1) * left, x)
