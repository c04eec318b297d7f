"""`scipy.spatial.distance`'s metrics of real vectors. Each formula works along the last axis."""

import copy
import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
import scipy.special
from scipy.spatial import distance

from autotape.gradients.plan import Mask
from autotape.ir.forms.rules import Shape
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function, version_of
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.views import atleast_2d
from autotape.ops.elementwise.casts import stop_gradient
from autotape.ops.linalg.linear_maps import TwoWayMap
from autotape.scipy._scientific.formulas import (
    copies,
    floating,
    formula_of,
    is_constant,
    is_known,
    mapped,
    ratio,
    with_value,
)
from autotape.scipy._scientific.rules import is_recorded, numbers, pass_options, with_rule
from autotape.scipy._scientific.versions import in_double, run, unsupported
from autotape.tape import Tape

_BLOCK = 2**17  # Pairs times features, in one broadcast
_METRICS: dict[str, Function] = {}
_OTHER_NAMES = {
    "chebyshev": "chebychev cheby cheb ch", "cityblock": "cblock cb c", "correlation": "co",
    "cosine": "cos", "euclidean": "euclid eu e", "jensenshannon": "js", "mahalanobis": "mahal mah",
    "minkowski": "mi m pnorm", "seuclidean": "se s", "sqeuclidean": "sqe sqeuclid",
}  # fmt: skip
_NAMES = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}


def _metric(formula: Function) -> Function:
    _METRICS[formula.__name__] = formula

    @formula_of(getattr(distance, formula.__name__))
    def of_vectors(u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        return formula(floating(u), floating(v), *args, **kwargs)

    return formula


def _sum(terms: Any, w: Any) -> Any:
    return np.sum(terms if w is None else terms * asarray(w), -1)


def _power(x: Any, p: Any) -> Any:
    return np.where(x == 0, 0, np.where(x == 0, 1, x) ** p)


def _root(total: Any, difference: Any, p: Any = 2, axis: int = -1) -> Any:
    """Where it is 0 it is a norm of 0, which has no slope, and refuses to lose a curvature."""
    change = difference - run(stop_gradient, asarray(difference))
    kink = np.linalg.norm(np.where(np.expand_dims(total == 0, axis), change, 0), axis=axis)
    return _power(total, 1 / p) + kink


@_metric
def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _sum((u - v) ** 2, w)


@_metric
def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    if w is None:
        return np.linalg.norm(u - v, axis=-1)
    return _root(_sum(((u - v) * (u - v).conj()).real, w), u - v)


@_metric
def seuclidean(u: Any, v: Any, V: Any) -> Any:
    return euclidean(u, v, 1 / floating(V))


@_metric
def mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return _root(np.sum((u - v) @ atleast_2d(asarray(VI)) * (u - v), -1), u - v)


@_metric
def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _sum(abs(u - v), w)


@_metric
def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return np.max(abs(u - v) if w is None else abs(u - v) * (asarray(w) > 0), -1)


@_metric
def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if is_constant(p) and numbers(p) in (2, math.inf):
        return euclidean(u, v, w) if numbers(p) == 2 else chebyshev(u, v, w)
    return _root(_sum(_power(abs(u - v), p), w), u - v, p)


@_metric
def braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return _sum(abs(u - v), w) / _sum(abs(u + v), w)


@_metric
def canberra(u: Any, v: Any, w: Any = None) -> Any:
    return _sum(ratio(abs(u - v), abs(u) + abs(v)), w)


def _direction(u: Any, w: Any, centered: bool) -> Any:
    if centered:
        u = u - asarray(_sum(u, w) / (u.shape[-1] if w is None else np.sum(asarray(w))))[..., None]
    return u / asarray(np.sqrt(_sum(u * u, w)))[..., None]


@_metric
def correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    return 1 - _sum(_direction(u, w, centered) * _direction(v, w, centered), w)


@_metric
def cosine(u: Any, v: Any, w: Any = None) -> Any:
    return correlation(u, v, w, centered=False)


@formula_of(distance.jensenshannon)
def jensenshannon(
    p: Any, q: Any, base: Any = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    p, q = (x / np.sum(x, axis, keepdims=True) for x in (floating(p), floating(q)))
    terms = scipy.special.rel_entr(p, (p + q) / 2) + scipy.special.rel_entr(q, (p + q) / 2)
    total = np.sum(terms, axis) / (2 if base is None else 2 * np.log(base))
    result = _root(total, p - q, axis=axis)
    return np.expand_dims(result, axis) if keepdims else result


_METRICS["jensenshannon"] = functools.partial(jensenshannon, axis=-1)


def _quadratic(name: str, a: Any, b: Any, options: dict[str, Any], value: np.ndarray) -> Any:
    """For a quadratic form of the differences, or its root, by products of matrices."""
    form = 1 / floating(options["V"]) if "V" in options else options.get("VI", options.get("w"))
    form = in_double(np.ones(a.shape[1]) if form is None else form)
    form = (form + form.T) / 2

    def rule(gradients: list[Any], inputs: list[Any], outputs: list[Any], wanted: Mask) -> Any:
        a, b, form = inputs
        if name == "sqeuclidean":
            pulls = 2 * gradients[0]
        elif is_recorded(a, b) and not value.all():  # A further derivative may meet a kink.
            return _block_gradients(
                mahalanobis if form.ndim == 2 else euclidean, gradients[0], inputs
            )
        else:
            pulls = gradients[0] / np.where(value == 0, np.inf, outputs[0])
        on_a = np.sum(pulls, 1)[:, None] * a - pulls @ b
        on_b = np.sum(pulls, 0)[:, None] * b - pulls.T @ a
        if form.ndim == 2:
            return [on_a @ form, on_b @ form, (on_a.T @ a + on_b.T @ b) / 2]
        return [on_a * form, on_b * form, (np.sum(on_a * a, 0) + np.sum(on_b * b, 0)) / 2]

    centre = numbers(a).mean(0)  # The products would cancel for points far from the origin.
    return with_rule(name, [a - centre, b - centre, form], [value], rule)[0]


def _block_gradients(metric: Function, g: Any, inputs: list[Any]) -> list[Any]:
    """It broadcasts a few rows at a time, so that no array has the features of all pairs."""
    rows = max(_BLOCK // max(inputs[1].size, 1), 1)
    blocks, totals = [], [0.0] * len(inputs[1:])
    for start in range(0, len(inputs[0]), rows):
        sources = [inputs[0][start : start + rows].copy(), *(x.copy() for x in inputs[1:])]
        with Tape(watch_accessed_variables=False, **pass_options()) as tape:
            tape.watch(sources)
            part = metric(sources[0][:, None], *sources[1:])
        own, *shared = tape.gradient(part, sources, g[start : start + rows], "zero")
        totals = [x + y for x, y in zip(totals, shared, strict=True)]
        blocks.append(own)
    return [np.concatenate(blocks), *totals]


def _in_blocks(name: str, a: Any, b: Any, options: dict[str, Any], value: np.ndarray) -> Any:
    varying = {key: in_double(x) for key, x in options.items() if not is_constant(x)}
    constants, keys = copy.deepcopy(copies(options)), list(varying)

    def metric(u: Any, v: Any, *values: Any) -> Any:
        return _METRICS[name](u, v, **constants | dict(zip(keys, values, strict=True)))

    def rule(gradients: list[Any], inputs: list[Any], *_: Any) -> list[Any]:
        return _block_gradients(metric, gradients[0], inputs)

    return with_rule(name, [a, b, *varying.values()], [value], rule)[0]


def _has_close_pairs(name: str, value: np.ndarray) -> bool:
    """Whether some pair is so close that its difference is lost in the products of matrices."""
    limit = value.max() * (1e-10 if name == "sqeuclidean" else 1e-5)
    return not np.isfinite(limit) or bool(np.any((value <= limit) & (value != 0)))


def _all_pairs(
    metric: str, a: Any, b: Any, sample: Any, options: dict[str, Any], value: Any
) -> Any:
    """`sample` gives the default variances. `value` is SciPy's result, if that is known."""
    name = _NAMES.get(metric.lower(), metric.lower())
    if name not in _METRICS:
        raise unsupported("A distance", f"the metric {metric!r}")
    options = {key: option for key, option in options.items() if option is not None}
    if name == "seuclidean" and "V" not in options:
        options["V"] = np.var(np.concatenate(sample), 0, ddof=1)
    elif name == "mahalanobis" and "VI" not in options:
        options["VI"] = np.linalg.inv(atleast_2d(np.cov(np.concatenate(sample).T)))
    elif name == "minkowski" and is_constant(p := options.get("p", 2)) and numbers(p) == 2:
        name, options = "euclidean", {"w": options.get("w")}
    if name in ("cosine", "correlation"):
        w = options.get("w")
        a, b = (_direction(x, w, options.get("centered", name != "cosine")) for x in (a, b))
        result = 1 - (a if w is None else a * asarray(w)) @ b.T
        return result if value is None else with_value(name, result, value)
    if value is None or not value.size:
        return _METRICS[name](a[:, None], b, **options)
    is_quadratic = name.endswith("euclidean") or name == "mahalanobis"
    if is_quadratic and not _has_close_pairs(name, value):
        return _quadratic(name, a, b, options, value)
    return _in_blocks(name, a, b, options, value)


@dataclasses.dataclass(frozen=True)
class _AboveDiagonal(TwoWayMap):
    """From a square matrix to its condensed form."""

    size: int

    def shape(self, x: Shape, coefficients: Shape) -> Shape:
        return (self.size, self.size) if self.is_transposed else (math.comb(self.size, 2),)

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        above = ~np.tri(self.size, dtype=bool)
        if not self.is_transposed:
            return x[above]
        matrix = np.zeros(above.shape, x.dtype)
        matrix[above] = x
        return matrix


def _matrices(*operands: Any) -> list[Any]:
    arrays = [asarray(x, float) for x in operands]
    if any(x.ndim != 2 or x.shape[1] != arrays[0].shape[1] for x in arrays):
        raise ValueError("Distances need arrays with 2 axes, and the same number of columns.")
    return arrays


@version_of(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = _matrices(XA, XB)
    if callable(metric):
        pairs = [metric(u, v, **options) for u, v in itertools.product(a, b)]
        return asarray(pairs, float).reshape(len(a), len(b))
    value = None
    if is_known(a, b, options):
        value = distance.cdist(*copies((a, b)), metric, **copies(options))
        if is_constant(a, b, options):
            return adopted(value)
    return _all_pairs(metric, a, b, [a, b], options, value)


@version_of(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    (x,), value = _matrices(X), None
    if callable(metric):
        return asarray([metric(u, v, **options) for u, v in itertools.combinations(x, 2)], float)
    if is_known(x, options):
        value = distance.pdist(copies(x), metric, **copies(options))
        if is_constant(x, options) or not value.size:
            return adopted(value)
        value = distance.squareform(value)
    return mapped(_AboveDiagonal(len(x)), _all_pairs(metric, x, x, [x], options, value))


@formula_of(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    X = asarray(X)
    if X.ndim == 2:
        return mapped(_AboveDiagonal(len(X)), X)
    half = mapped(_AboveDiagonal(math.isqrt(2 * len(X)) + 1, is_transposed=True), X)
    return half + half.T
