"""Stand-ins for instances of subclasses of NumPy's ndarray.

One holds an array, and its class has the subclass's members. `Subarray` takes the place of NumPy's
ndarray among the bases, and calls `__array_finalize__`, `__array_wrap__` and `__array_ufunc__`
where NumPy does.
"""

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.interface.foreign import is_foreign, opts_out
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.numpy._arrays.array import (
    Array,
    Proxy,
    Subclassed,
    ndarray,
    of_numpy,
    scalar,
    sharing,
    unproxied,
)
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.counterparts import Counterpart, class_for, real_class, set_counterpart
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.host import can_be_read, is_subclassed, values_of
from autotape.numpy._arrays.items import flatiter
from autotape.numpy._arrays.operators import UFUNCS, has_priority
from autotape.numpy._arrays.stand_ins import StandIn, converts, stand_in_for
from autotape.numpy._arrays.ufuncs import ufunc_for
from autotape.runtime.convert import PICKLING_CUTS, own_arithmetic_lost, require_bare_data
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand, Tensor, spec_of

Function = Callable[..., Any]
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_REDUCTIONS: dict[str, Any] = {
    "sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum,
    "any": np.logical_or, "all": np.logical_and,
    "cumsum": np.add, "cumprod": np.multiply, "mean": None, "std": None, "var": None,
}  # fmt: skip
_KEEPING_CLASS = """
__copy__ __getitem__ argmax argmin argpartition argsort choose compress copy diagonal
flatten ravel repeat reshape squeeze swapaxes take transpose
""".split()
_ON_BARE_DATA = """
__bool__ __complex__ __contains__ __float__ __index__ __int__ __len__ __setitem__ _number dump dumps
fill getfield item nonzero numpy partition put resize searchsorted setflags sort to_device tobytes
tofile tolist
""".split()
# A subclass that overrides only these computes what its bare data would.
_NO_ARITHMETIC = frozenset(
    """__array_finalize__ __array_priority__ __class_getitem__ __copy__ __deepcopy__ __dict__
    __doc__ __format__ __hash__ __init__ __init_subclass__ __module__ __new__ __reduce__
    __reduce_ex__ __repr__ __setattr__ __setstate__ __str__""".split()
)


class _AnyArray(Counterpart):
    def __instancecheck__(cls, value: Any) -> bool:
        is_ours = cls is Subarray and type(unproxied(value)) is ndarray
        return is_ours or super().__instancecheck__(value)


class Subarray(Subclassed, metaclass=_AnyArray):
    """Its methods also take any other array for `self`, as those of NumPy's ndarray do."""

    __slots__ = ("__dict__", "__weakref__", "_bare")
    __array_priority__: Any = 0.0
    _bare: Any

    def __new__(
        cls,
        shape: Any,
        dtype: Any = float,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
    ) -> Any:
        data = bare(buffer)
        if not isinstance(data, Array):
            made = np.ndarray(values_of(shape), dtype, data, offset, strides, order)
            if data is None:
                made.fill(0)
            array = of_numpy(made) if data is None else as_own(made)
        else:
            data = asarray(data)
            array = data._viewed(np.ndarray(shape, dtype, data._layout(), offset, strides, order))
        return derived(cls, array, None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    # So `isinstance` answers for the library's class, whoever asks.
    __class__: Any = property(lambda self: real_class(type(self)))
    _stands_for: Any = __class__
    _storage: Any = property(lambda self: self._bare._storage)
    _spec: Any = property(lambda self: spec_of(self._bare))
    _axis_order: Any = property(lambda self: self._bare._axis_order)

    @property
    def _array(self) -> Any:
        """For ops and transforms, which know nothing of masks."""
        if isinstance(self, np.ma.MaskedArray) and self.mask.any():
            raise InvalidArgumentError(
                "A tensor cannot hold a masked array's mask. Pass `array.filled(value)`."
            )
        return self._bare

    def _as_data(self) -> Any:
        if has_own_arithmetic(type(self)) and self._array.ndim:
            raise own_arithmetic_lost(self)
        return self._bare

    def _read_as_operand(self) -> Tensor:
        return self._bare._read_as_operand()

    def _last_read(self) -> Tensor:
        return self._bare._last_read()

    def _overwrite(self, tensor: Tensor) -> None:
        self._bare._overwrite(tensor)

    def _pin(self, tracks: Callable[[Tensor], bool], track: Callable[[Tensor], None]) -> Tensor:
        return self._bare._pin(tracks, track)

    def _like(self, tensor: Tensor) -> Any:
        array = self._bare._like(tensor)
        if array.shape != self._bare.shape:
            return array
        return holding(type(self), array, vars(self.copy() if _has_mask(self) else self))

    def _in_order(self, order: Any) -> Any:
        return holding(type(self), self._bare._in_order(order), vars(self))

    def _set_shape(self, shape: Any) -> None:
        bare(self).shape = shape

    def _arrays(self) -> Any:
        return self._bare, list(vars(self).values())

    def _exported(self) -> Any:
        return exported(self, self._bare.numpy())

    def __array_finalize__(self, obj: Any) -> None:
        pass

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if type(array) is type(self) else derived(type(self), _view(array), self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(overrides(x, "__array_ufunc__") for x in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        return call_ufunc(getattr(ufunc, "_real", ufunc), method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        if not all(issubclass(kind, Operand | np.ndarray) for kind in types):
            return NotImplemented
        if function.__module__.startswith("autotape"):
            function = function.__wrapped__
        return Subclassed._call_function(function, args, kwargs, may_override=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return bare(self).__array__(dtype, copy=copy)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        classes = [x for x in (*args, *kwargs.values()) if is_array_class(x)]
        dtypes = [x for x in (*args, *kwargs.values()) if x is not None and not is_array_class(x)]
        source = converted(self)
        cls = classes[0] if classes else type(source)
        return derived(cls, as_own(bare(source)).view(*dtypes), source)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        keeps_class = args[2] if len(args) > 2 else kwargs.get("subok", True)
        array = bare(self).astype(dtype, *args, **kwargs)
        return following(self, array) if keeps_class else array

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        result = bare(self).round(decimals, bare(out))
        # Whether NumPy keeps the class depends on its release, the dtype and `decimals`.
        model: Any = np.zeros(1, self.dtype).view(_named("Model")).round(decimals)
        kept = result if type(model) is np.ndarray else following(self, result)
        return kept if out is None else out

    def conjugate(self) -> Any:
        return ufunc_for(np.conjugate)(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
        result = self if min is None else ufunc_for(np.maximum)(self, min, **options)
        last, bounds = (np.positive, ()) if max is None else (np.minimum, (max,))
        return ufunc_for(last)(result, *bounds, out=out, **options)

    def dot(self, b: Any, out: Any = None) -> Any:
        return Subclassed._call_function(np.dot, (self, b), {"out": out}, may_override=False)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
    ) -> Any:
        diagonal = base_method("diagonal")(self, offset, axis1, axis2)
        total = base_method("sum")(diagonal, -1, dtype, out)
        return total if total.ndim or out is not None else bare(total)[()]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(bare(self))))

    def __deepcopy__(self, memo: Any) -> Any:
        return following(self, bare(self).copy("K"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._refuse_plain_use(PICKLING_CUTS)
        if real_class(type(self)) is type(self):
            return derived, (type(self), self._bare, None)
        return copy.copy, (self._exported(),)

    def __repr__(self) -> str:
        if not can_be_read(self):
            return f"{type(self).__name__}({self._bare!r})"
        return np.ndarray.__repr__(self._bare.numpy().view(_named(type(self).__name__)))

    def __str__(self) -> str:
        return str(bare(self))

    def __format__(self, format_spec: str) -> str:
        return format(bare(self), format_spec) if format_spec else str(self)


set_counterpart(np.ndarray, Subarray)


@memoized("names of subclasses", UNBOUNDED)
def _named(name: str) -> type:
    return type(name, (np.ndarray,), {})


def _has_mask(x: Any) -> bool:
    return isinstance(x, np.ma.MaskedArray)


def is_array_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.ndarray | ndarray | Subclassed)


def as_own(array: Any) -> Any:
    """One of NumPy's own arrays as one of ours, into which no write can be lost."""
    if type(array) is not np.ndarray:
        return array
    if (
        type(own := sharing(array)) is not ndarray
        and type(own := of_numpy(array.view())) is ndarray
    ):
        own.setflags(write=False)
    return own


def holding(cls: type, array: Any, attributes: dict[str, Any]) -> Any:
    """A stand-in for an array that nothing else refers to, since its shape may be set."""
    stand_in: Any = object.__new__(class_for(cls))
    object.__setattr__(stand_in, "_bare", array)
    vars(stand_in).update(attributes)
    return stand_in


def derived(cls: type, array: Any, source: Any) -> Any:
    """`holding`, for an array that NumPy would make from `source`."""
    if cls is ndarray or real_class(cls) is np.ndarray:
        return array
    if type(array) is not ndarray:  # Text or objects, which no gradient can pass through
        return array.view(real_class(cls))
    stand_in = holding(cls, array, {})
    stand_in.__array_finalize__(source)
    return stand_in


def following(source: Any, result: Any) -> Any:
    """The result of a method that keeps the class of its array."""
    if result is bare(source):
        return source
    if not isinstance(source, Subclassed) or type(result) is not ndarray:
        return result
    return derived(type(source), result, source)


def exported(stand_in: Any, values: np.ndarray, keeps_attributes: bool = False) -> Any:
    """An instance of the library's class with these values."""
    cls = real_class(type(stand_in))
    if cls is type(stand_in):
        return values
    instance: Any = np.ndarray.view(values, cls)
    attributes = vars(stand_in)
    if not keeps_attributes or _has_mask(stand_in):
        attributes = {
            name: x.numpy() if isinstance(x, Operand) else x for name, x in attributes.items()
        }
    vars(instance).update(attributes)
    return instance


@converts(np.ndarray)
def _stand_in(instance: Any) -> Any:
    array = as_own(np.ndarray.view(instance, np.ndarray))
    if type(array) is not ndarray:
        return None
    if type(instance) in (np.ndarray, np.memmap):
        return array
    cls = np.ma.MaskedArray if instance is np.ma.masked else type(instance)
    stand_in = holding(cls, array, getattr(instance, "__dict__", {}))
    if not cls.__module__.startswith("numpy") and hasattr(instance, "__dict__"):
        object.__setattr__(stand_in, "__dict__", vars(instance))  # Its methods may set attributes.
    return stand_in


def converted(value: Any) -> Any:
    """A stand-in if it is an instance of a library's subclass. Anything else stays as it is."""
    if isinstance(value, StandIn) or not is_subclassed(value):
        return unproxied(value)
    stand_in = stand_in_for(value)
    if stand_in is None:
        require_bare_data(value)
    return stand_in


def bare(value: Any) -> Any:
    """What NumPy's compiled code sees of an argument."""
    if type(value) in (list, tuple):
        return type(value)(np.nan if x is np.ma.masked else bare(x) for x in value)
    if not is_subclassed(value):
        return unproxied(value)
    if isinstance(value, Subclassed):
        return value._bare  # type: ignore[attr-defined]
    return np.ndarray.view(value, np.ndarray) if isinstance(value, np.ndarray) else value.coeffs


def on_bare_data(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*map(bare, args), **{name: bare(x) for name, x in kwargs.items()})


def _view(array: Any) -> Any:
    return asarray(bare(array)).view()


def overrides(value: Any, name: str) -> bool:
    return isinstance(value, Subclassed) and getattr(type(value), name) is not getattr(
        Subarray, name
    )


@memoized("subclasses with arithmetic of their own", UNBOUNDED)
def has_own_arithmetic(cls: type) -> bool:
    own = cls.__mro__[: cls.__mro__.index(Subarray)]
    return any(hasattr(np.ndarray, x) and x not in _NO_ARITHMETIC for c in own for x in vars(c))


def overridden(protocol: str, real: Any, operands: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """The first answer of those that override a protocol. Subclasses come before their bases."""
    asked: list[Any] = []
    for x in operands:
        if overrides(x, protocol) and type(x) not in map(type, asked):
            bases = (i for i, y in enumerate(asked) if isinstance(x, type(y)))
            asked.insert(next(bases, len(asked)), x)
    for x in asked:
        # A class looks for the functions of the module whose ndarray it extends.
        function = function_for(real) if x._stands_for is type(x) else real
        method = getattr(x, protocol)
        result = NotImplemented if method is None else method(function, *args, **kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(
        f"{real.__name__} is not implemented by the {protocol} of "
        f"{', '.join(type(x).__name__ for x in asked)}."
    )


def _wrapped(wrapper: Any, result: Any, context: Any = None) -> Any:
    array = result if isinstance(result, Subclassed) else asarray(result)
    try:
        return wrapper.__array_wrap__(array, context, array.ndim == 0 and array is not wrapper)
    except TypeError:  # Before NumPy 2 it had fewer parameters.
        count = wrapper.__array_wrap__.__code__.co_argcount
        if count > 3:
            raise
        return wrapper.__array_wrap__(*(array, context)[: count - 1])


def call_ufunc(real: Any, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    kwargs = dict(kwargs)
    outs = kwargs.pop("out", None)
    if method == "__call__" and len(inputs) > real.nin:
        inputs, outs = inputs[: real.nin], tuple(inputs[real.nin :])
    given = outs if isinstance(outs, tuple) else () if outs is None else (outs,)
    inputs, outs = tuple(map(converted, inputs)), tuple(map(converted, given))
    if any(x is not None for x in outs):
        kwargs["out"] = outs
    if any(overrides(x, "__array_ufunc__") for x in (*inputs, *outs)):
        return overridden("__array_ufunc__", real, (*inputs, *outs), method, *inputs, **kwargs)
    if "out" in kwargs:
        kwargs["out"] = given
    results = on_bare_data(getattr(ufunc_for(real), method), inputs, kwargs)
    wrappers = [x for x in inputs if isinstance(x, Subclassed) and kwargs.get("subok", True)]
    wrapper = max(wrappers, key=operator.attrgetter("__array_priority__"), default=None)
    has_bare = any(type(x) in (ndarray, np.ndarray) for x in inputs)
    if wrapper is not None and wrapper.__array_priority__ < 0 and has_bare:
        wrapper = None

    def delivered(index: int, result: Any) -> Any:
        context = (real, (*inputs, *outs), index) if method in ("__call__", "outer") else None
        if outs and (out := outs[index]) is not None:
            is_own = isinstance(out, Subclassed) and out is given[index]
            if not is_own and overrides(out, "__array_wrap__"):
                require_bare_data(given[index])  # Its mask would be set on the stand-in alone.
            return _wrapped(out, out, context) if is_own else given[index]
        return result if wrapper is None or result is None else _wrapped(wrapper, result, context)

    if isinstance(results, tuple):
        return tuple(delivered(*pair) for pair in enumerate(results))
    return delivered(0, results)


def operate(name: str, x: Any, y: Any) -> Any:
    """An operator between an array or scalar and an instance of a library's class."""
    operands = [converted(x), converted(y)]
    if not any(isinstance(each, Subclassed) for each in operands):
        # NumPy's values take a poly1d for its coefficients, and Python's numbers do not.
        if not any(isinstance(each, scalar) and spec_of(each).weak for each in operands):
            return getattr(operator, f"__{name}__")(*map(bare, operands))
    elif isinstance(operands[0], Subclassed):
        return getattr(operator, f"__{name}__")(*operands)
    x, y = operands
    if isinstance(x, StandIn):
        return getattr(x, f"__{name}__")(y)
    if name in _COMPARISONS:
        return getattr(y, f"__{name.translate(str.maketrans('lg', 'gl'))}__")(x)
    if type(x) is scalar and not spec_of(x).weak and isinstance(y, Subclassed):
        if y.__array_priority__ <= 0:  # A subclass comes first only if it is the left operand's.
            return ufunc_for(UFUNCS[name])(x, y)
    return getattr(y, f"__r{name}__")(x)


def _operator(name: str, real: Any, is_reflected: bool = False) -> Function:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, Subclassed | Proxy):
            if opts_out(other) or has_priority(other) or is_foreign(other, f"__r{name}__"):
                return NotImplemented
            if other is None or isinstance(other, str):
                return following(self, getattr(operator, f"__{name}__")(bare(self), other))
        return call_ufunc(real, "__call__", (other, self) if is_reflected else (self, other), {})

    return method


def _applying(real: Any, is_in_place: bool = False) -> Function:
    return lambda *operands: call_ufunc(
        real, "__call__", operands, {"out": operands[0]} if is_in_place else {}
    )


def _on_bare_data(name: str) -> Function:
    return lambda self, *args, **kwargs: on_bare_data(getattr(bare(self), name), args, kwargs)


def _keeping_class(name: str) -> Function:
    compute = _on_bare_data(name)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = compute(self, *args, **kwargs)
        if kwargs.get("out") is not None:
            return kwargs["out"]
        return following(self, _view(result) if result is bare(self) else result)

    return method


def _reduction(name: str, real: Any) -> Function:
    compute = _on_bare_data(name)
    names = ["axis", *["dtype"] * (name not in ("min", "max", "any", "all")), "out"]

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        options = dict(zip(names, args, strict=False)) | kwargs
        if not overrides(self, "__array_ufunc__"):
            result = compute(self, *args, **kwargs)
            if options.get("out") is not None:
                return options["out"]
            return _wrapped(self, result) if isinstance(self, Subclassed) else result
        options.setdefault("axis", None)
        if len(args) > len(names) or name in ("std", "var") or (real is None and "where" in kwargs):
            raise UnimplementedError(
                f"This call of {name} cannot go through {type(self).__name__}.__array_ufunc__ for "
                "values that are being recorded. Write it with sums and other ufuncs."
            )
        if name == "mean":
            total = call_ufunc(np.add, "reduce", [self], options)
            count = self.size // max(total.size, 1)
            return call_ufunc(np.divide, "__call__", (total, count), {"out": options.get("out")})
        if not name.startswith("cum"):
            return call_ufunc(real, "reduce", [self], options)
        if options["axis"] is None:
            self, options["axis"] = base_method("ravel")(self), 0
        return call_ufunc(real, "accumulate", [self], options)

    return method


def _attribute(name: str, keeps_class: bool) -> property:
    def get(self: Any) -> Any:
        value = getattr(self._bare, name)
        return following(self, value) if keeps_class else value

    return property(get, lambda self, value: setattr(self._bare, name, bare(value)))


class _Flat(flatiter):
    def __init__(self, stand_in: Any) -> None:
        super().__init__(stand_in._bare)
        self._stand_in = stand_in

    def __getitem__(self, index: Any) -> Any:
        return following(self._stand_in, super().__getitem__(index))


_members: dict[str, Any] = {
    **{name: _on_bare_data(name) for name in _ON_BARE_DATA},
    **{name: _keeping_class(name) for name in _KEEPING_CLASS},
    **{name: _reduction(name, real) for name, real in _REDUCTIONS.items()},
    **{name: _attribute(name, True) for name in ("T", "mT", "real", "imag")},
    **{
        name: _attribute(name, False)
        for name in "base device dtype flags itemsize nbytes ndim shape size strides".split()
    },
    "flat": _attribute("flat", False).getter(_Flat),
    "__divmod__": _operator("divmod", np.divmod),
    "__rdivmod__": _operator("divmod", np.divmod, True),
}
for _name, _real in UFUNCS.items():
    _members[f"__{_name}__"] = _applying(_real) if _real.nin == 1 else _operator(_name, _real)
    if _real.nin == 2 and _name not in _COMPARISONS:
        _members[f"__r{_name}__"] = _operator(_name, _real, True)
        _members[f"__i{_name}__"] = _applying(_real, True)
for _name, _member in _members.items():
    setattr(Subarray, _name, _member)


def super_of(cls: type, instance: Any) -> Any:
    """`super(cls, instance)`, where `instance` is a stand-in, or the class given to `__new__`."""
    return super(class_for(cls), class_for(instance) if isinstance(instance, type) else instance)


def base_method(name: str) -> Any:
    """What `numpy.ndarray.<name>` is to a stand-in, or to a class that is to have stand-ins."""
    return getattr(Subarray, name)


def require_no_init(cls: type) -> None:
    """Python calls `__init__` only if `__new__` gives a true instance, which a stand-in is not."""
    if not issubclass(cls, StandIn) and cls.__init__ is not np.ndarray.__init__:  # type: ignore[misc]
        raise UnimplementedError(
            f"A value that is being recorded cannot be viewed as a {cls.__name__}, whose __init__ "
            "Python would skip for it. Derive the class from autotape.numpy's ndarray, or set its "
            "attributes in __new__."
        )


def _viewed_as(array: Any, cls: type, *dtypes: Any) -> Any:
    require_no_init(cls)
    return array if type(array) is scalar else Subarray.view(array, cls, *dtypes)


Subclassed._call_ufunc, Subclassed._operate = staticmethod(call_ufunc), staticmethod(operate)
Mutable._stand_in_for = staticmethod(converted)
Subclassed._viewed_as, Subclassed._root = staticmethod(_viewed_as), Subarray
