"""`Rotation` and `Slerp`. SciPy gives the values, and `quaternions.py` their derivatives."""

import functools
import inspect
from typing import Any

import numpy as np
from scipy.spatial import transform

from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function
from autotape.numpy._arrays.host import adopted, require_unrecorded
from autotape.numpy._arrays.stand_ins import StandIn, converts
from autotape.numpy._arrays.views import atleast_2d
from autotape.scipy._scientific import quaternions
from autotape.scipy._scientific.formulas import (
    copies,
    is_constant,
    is_known,
    require_known,
    with_value,
)
from autotape.scipy._scientific.rules import numbers
from autotape.scipy._scientific.sparse.eigenpairs import Eigenpairs
from autotape.scipy._scientific.subclasses import known_class
from autotape.scipy._scientific.versions import unsupported

_Real = transform.Rotation
_OF_SLERP = ("times", "timedelta", "rotvecs")


def _each_rotation(nest: Any, change: Function) -> Any:
    if isinstance(nest, _Real):
        return change(nest)
    if isinstance(nest, dict):
        return {key: _each_rotation(item, change) for key, item in nest.items()}
    if type(nest) in (list, tuple):
        return type(nest)(_each_rotation(item, change) for item in nest)
    return nest


def _quaternions_of(rotation: Any) -> Any:
    return rotation._quaternions if isinstance(rotation, Rotation) else asarray(rotation.as_quat())


def _of_quaternions(q: Any) -> "Rotation":
    if q.shape[-1:] != (4,):  # Where there are no values, SciPy has not checked the arguments.
        raise ValueError("A rotation needs a last axis of 4 for a quaternion, or 3 for a vector.")
    rotation = _Real.__new__(Rotation)
    rotation._quaternions = q
    return rotation


def _in_scipy(rotation: Any) -> Any:
    return _Real(copies(_quaternions_of(rotation)), normalize=False)


def _joined(name: str, ours: Any, theirs: Any) -> Any:
    """SciPy's result, with the derivatives of ours if there is one."""
    if isinstance(theirs, tuple):
        return tuple(map(functools.partial(_joined, name), ours or [None] * len(theirs), theirs))
    if not isinstance(theirs, _Real):
        return adopted(theirs) if ours is None else with_value(name, ours, theirs)
    q = np.array(theirs.as_quat())
    if ours is None:
        return _of_quaternions(of_numpy(q))
    ours = ours.reshape(q.shape)
    flipped = np.sum(numbers(ours) * q, -1, keepdims=True) < 0  # Both signs are one rotation.
    return _of_quaternions(with_value(name, ours * np.where(flipped, -1.0, 1.0), q))


def _method(name: str, formula: Function | None, gives_rotation: bool = False) -> Function:
    """SciPy's method. Its formula gets quaternions in place of rotations, and gives them."""
    real, label = getattr(_Real, name), f"Rotation.{name}"

    def method(*args: Any, **kwargs: Any) -> Any:
        arrays, named = _each_rotation((args, kwargs), _quaternions_of)
        has_slopes = formula is not None and not is_constant(arrays, named)
        if formula is None:
            require_unrecorded(f"SciPy's {label}", (arrays, named))
        elif has_slopes and not is_known(arrays, named):
            result = formula(*arrays, **named)
            return _of_quaternions(result) if gives_rotation else result
        args, kwargs = copies(_each_rotation((args, kwargs), _in_scipy))
        theirs = real(*args, **kwargs)
        with np.errstate(all="ignore"):
            ours = formula(*arrays, **named) if formula and has_slopes else None
        return _joined(label, ours, theirs)

    method.__name__, method.__doc__ = name, real.__doc__
    return method


def _best_quaternion(name: str, form: Any) -> Any:
    """The unit vector at which a quadratic form is largest."""
    require_known(name, form)
    values, vectors = np.linalg.eigh(numbers(form))
    return Eigenpairs(name, [form], values[-1:], vectors[:, -1:]).vectors()[:, 0]


def _mean(q: Any, weights: Any = None, axis: Any = None) -> Any:
    if axis is not None and (q.ndim > 2 or axis == ()):
        raise unsupported("Rotation.mean", "an axis")
    weighted = q if weights is None else q * asarray(weights, float)[..., None]
    return _best_quaternion("Rotation.mean", weighted.reshape(-1, 4).T @ q.reshape(-1, 4))


def _align_vectors(a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False) -> Any:
    name = "Rotation.align_vectors"
    require_known(name, a, b, weights)
    a, b = (atleast_2d(asarray(x, float)) for x in (a, b))
    weights = asarray(np.ones(len(a)) if weights is None else weights, float)[:, None]
    if return_sensitivity or np.isinf(numbers(weights)).any():
        raise unsupported(name, "an infinite weight, or return_sensitivity")
    if len(a) == 1:  # The shortest turn
        u, v = quaternions.normalized(a[0]), quaternions.normalized(b[0])
        q = quaternions.normalized(np.append(np.cross(v, u), 1 + u @ v))
    else:
        q = _best_quaternion(name, np.tensordot(quaternions.MATRIX, (weights * a).T @ b))
    return q, np.linalg.norm(np.sqrt(weights) * (a - quaternions.apply(q, b)))


def _concatenate(rotations: Any) -> Any:
    if not isinstance(rotations, list | tuple):
        return rotations.copy()
    return np.concatenate([atleast_2d(q) for q in rotations])


class Rotation(transform.Rotation, StandIn):
    """SciPy's `Rotation`, differentiable by what it is made from and what it is applied to.

    It is a subclass so that SciPy accepts it, and so that it computes a product with SciPy's own.
    The base's state is never set, so no inherited code can compute without the derivatives.
    """

    __module__ = "autotape.scipy.spatial.transform"
    _autotape_data = ("_quaternions",)  # What a walk of a closure looks at
    _quaternions: Any

    def __init__(
        self, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
    ) -> None:
        q = (
            None
            if is_constant(quat)
            else quaternions.from_quat(quat, normalize, copy, scalar_first)
        )
        if q is None or is_known(quat):
            theirs = _Real(copies(quat), normalize, True, scalar_first)
            q = _joined("Rotation", q, theirs)._quaternions
        self._quaternions = _of_quaternions(q)._quaternions

    @property
    def _stands_for(self) -> type:
        return _Real if type(self) is Rotation else type(self)

    def _arrays(self) -> Any:
        return self._quaternions

    _exported = _in_scipy

    @property
    def single(self) -> bool:
        return self._quaternions.ndim == 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self._quaternions.shape[:-1]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._stack())

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, indexer: Any) -> "Rotation":
        return _of_quaternions(self._stack()[indexer, ...].copy())

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if not isinstance(value, _Real):
            raise TypeError("value must be a Rotation object")
        self._stack()[indexer] = _quaternions_of(value)

    def _stack(self) -> Any:
        if self.single:
            raise TypeError("A single rotation has no length, and cannot be indexed.")
        return self._quaternions

    def __mul__(self, other: Any) -> Any:
        return _product(self, other) if isinstance(other, _Real) else NotImplemented

    def __rmul__(self, other: Any) -> Any:
        return _product(other, self) if isinstance(other, _Real) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        """The private attributes that SciPy's own code reads from another rotation."""
        if name == "_quaternions" or name.startswith("__") or name.startswith("_autotape"):
            raise AttributeError(name)
        value = getattr(_in_scipy(self), name)
        require_unrecorded("SciPy's own Rotation", self._quaternions)
        return value

    def __reduce__(self) -> tuple:
        return Rotation, (self._quaternions, False)

    def __repr__(self) -> str:
        return f"Rotation.from_quat({self._quaternions!r})"


_product = _method("__mul__", quaternions.product, gives_rotation=True)
_GIVING_ROTATIONS: dict[str, Function] = {
    name: getattr(quaternions, name)
    for name in "from_davenport from_euler from_matrix from_mrp from_quat from_rotvec inv".split()
} | {"__pow__": quaternions.power, "concatenate": _concatenate, "mean": _mean}
_GIVING_ARRAYS: dict[str, Function] = {
    name: getattr(quaternions, name)
    for name in "apply as_euler as_matrix as_mrp as_quat as_rotvec magnitude".split()
} | {"align_vectors": _align_vectors}
_STATIC = ("align_vectors", "concatenate", "create_group", "identity", "random")

for _name in ["__pow__", *(name for name in dir(_Real) if name[0] != "_")]:
    if _name not in vars(Rotation) and inspect.isroutine(getattr(_Real, _name)):
        _formula = (_GIVING_ROTATIONS | _GIVING_ARRAYS).get(_name)
        _made = _method(_name, _formula, _name in _GIVING_ROTATIONS)
        _is_static = _name in _STATIC or _name.startswith("from_")
        setattr(Rotation, _name, staticmethod(_made) if _is_static else _made)


class Slerp(StandIn):
    """SciPy's `Slerp`, differentiable by the rotations and by both sets of times."""

    __module__ = "autotape.scipy.spatial.transform"

    def __init__(self, times: Any, rotations: Any) -> None:
        self.times, q = asarray(times, float, copy=True), _each_rotation(rotations, _quaternions_of)
        require_known("Slerp", self.times)
        shaped = _each_rotation(rotations, lambda _: _Real(np.ones(q.shape)))
        self._checked = transform.Slerp(copies(self.times), shaped)
        self.timedelta, self.rotations = np.diff(self.times), _of_quaternions(q[:-1].copy())
        self.rotvecs = (self.rotations.inv() * _of_quaternions(q[1:])).as_rotvec()

    @property
    def _stands_for(self) -> type:
        return transform.Slerp if type(self) is Slerp else type(self)

    def _arrays(self) -> Any:
        return self.times, self.rotations._quaternions, self.rotvecs

    def _exported(self) -> Any:
        starts = _in_scipy(self.rotations)
        end = starts[-1:] * _Real.from_rotvec(copies(self.rotvecs)[-1:])
        return transform.Slerp(copies(self.times), _Real.concatenate([starts, end]))

    def __call__(self, times: Any) -> Rotation:
        times = asarray(times, float)
        require_known("Slerp", times)
        self._checked(copies(times))  # It refuses times that are out of range.
        before = np.maximum(np.searchsorted(numbers(self.times), numbers(times)) - 1, 0)
        share = asarray((times - self.times[before]) / self.timedelta[before])
        turn = Rotation.from_rotvec(self.rotvecs[before] * share[..., None])
        return self.rotations[before] * turn


@converts(_Real)
def _of_rotation(real: Any) -> Rotation | None:
    if known_class(real, [_Real]) is None:
        return None
    q = of_numpy(np.array(real.as_quat()))
    q.setflags(write=False)  # A write would not reach SciPy's object.
    return _of_quaternions(q)


@converts(transform.Slerp)
def _of_slerp(real: Any) -> Slerp | None:
    if known_class(real, [transform.Slerp]) is None:
        return None
    slerp = object.__new__(Slerp)
    vars(slerp).update({name: asarray(getattr(real, name)) for name in _OF_SLERP}, _checked=real)
    slerp.rotations = _of_quaternions(_quaternions_of(real.rotations))
    return slerp
