"""Saves and restores the state of models, optimizers and generators."""

import contextlib
import copy
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from autotape.backends.xla.meshes import Meshes, is_on_mesh
from autotape.errors import AutotapeError, FailedPreconditionError, InvalidArgumentError
from autotape.ir.settings import wide_enough
from autotape.models import state_file
from autotape.models.contents import Contents
from autotape.ops.elementwise.casts import to_device
from autotape.runtime.convert import from_host, from_jax
from autotape.runtime.module import Holder
from autotape.runtime.mutable import Mutable
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.variable import Variable

_GENERATORS = (np.random.Generator, np.random.RandomState)
_LISTED = 5  # Names in one error message


def save(path: str | os.PathLike[str], nest: Any) -> None:
    """Writes every Variable, generator and writable array in `nest` to a safetensors file, by path.

    If it fails, a file that was at `path` is left whole. It needs the `save` extra.

    Args:
        path: The file, in a folder that exists.
        nest: Modules, Variables, Optimizers, and autotape's or NumPy's generators and arrays.
            An Optimizer stands for its own state, and not for the Variables that it updates.

    Example:
        >>> import os, tempfile
        >>> state = {"w": at.Variable([1.0, 2.0]), "rng": at.random.default_rng(0)}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     at.save(f"{folder}/run.safetensors", state)
        ...     os.listdir(folder)
        ['run.safetensors']
    """
    entries = _contents("save", nest)[0]
    state_file.write(Path(path), {name: _value(name, item) for name, item in entries.items()})


def restore(
    path: str | os.PathLike[str],
    nest: Any,
    *,
    allow_extra: bool = False,
    allow_missing: bool = False,
    cast: bool = False,
) -> None:
    """Assigns what `save` wrote to the Variables, generators and arrays of a like nest, in place.

    A Variable stays on its device, or keeps its sharding. A tied one takes the entry of any of its
    paths.

    A damaged file raises `DataLossError`, and one whose names, shapes or dtypes differ raises
    `InvalidArgumentError`. Then nothing has changed.

    Args:
        path: A safetensors file.
        nest: As for `save`.
        allow_extra: Skips the file's entries that `nest` lacks, such as an optimizer's.
        allow_missing: Leaves alone what the file lacks, such as a new layer. A file that has
            nothing for `nest` still raises.
        cast: Converts between float dtypes, and between complex ones. A value that overflows
            raises.

    Example:
        >>> import tempfile
        >>> w = at.Variable([0.0, 0.0])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     at.save(f"{folder}/run.safetensors", {"w": at.Variable([1.0, 2.0])})
        ...     at.restore(f"{folder}/run.safetensors", {"w": w})
        >>> w.tolist()
        [1.0, 2.0]
    """
    entries, contents = _contents("restore", nest)
    stored, has_arrays = state_file.read(Path(path))
    arrays = _by_first_path(path, stored, contents)
    if not has_arrays:  # What its writer did not look for stays as it is.
        entries = {
            name: item
            for name, item in entries.items()
            if name in arrays or not (_is_array(item) or name in contents.enclosed)
        }
    missing, extra = entries.keys() - arrays.keys(), arrays.keys() - entries.keys()
    is_partial = len(missing) < len(entries)
    if missing and not (allow_missing and is_partial):
        instead = f", and has {_listed(extra)}, which the nest lacks" if extra else ""
        remedy = "Build the nest as it was saved, or pass allow_missing=True to leave those alone."
        cause = f"it has no entry {_listed(missing)}{instead}"
        raise _mismatch(path, cause, remedy) if is_partial else _mismatch(path, cause)
    if extra and not allow_extra:
        remedy = "To restore only a part of the file, pass allow_extra=True."
        raise _mismatch(path, f"the nest has nothing for the entry {_listed(extra)}", remedy)
    # Every entry is checked before any is assigned.
    found = {name: item for name, item in entries.items() if name not in missing}
    for assign in [_assignment(path, name, x, arrays.pop(name), cast) for name, x in found.items()]:
        assign()


def _is_array(item: Any) -> bool:
    """Whether it is an array of numbers that can be written to. Any other is a constant."""
    if isinstance(item, np.ndarray | Mutable):
        is_numeric = item.dtype == bool or jax.dtypes.issubdtype(item.dtype, np.number)
        return is_numeric and item.dtype.char not in "gGm" and item.flags.writeable
    return False


def _is_pattern(item: Any) -> bool:
    """Whether it is SciPy's sparse array, in which autotape's keep the places of their values."""
    return type(item).__module__.startswith("scipy.sparse") and hasattr(item, "tocoo")


def _is_state(item: Any) -> bool:
    return isinstance(item, (Variable, *_GENERATORS)) or _is_array(item)


def _by_first_path(path: Any, stored: dict[str, np.ndarray], contents: Contents) -> dict[str, Any]:
    """The file's entries, under the names that the nest has for them."""
    names: dict[str, str] = {}
    for name, array in stored.items():
        first = contents.first_path(name)
        other = names.setdefault(first if first in contents.found else name, name)
        if other != name and not _are_same(stored[other], array):
            raise _mismatch(
                path,
                f"the entries {other!r} and {name!r} differ, but are tied in the nest",
                "Untie them, or remove one from the file.",
            )
    return {first: stored.pop(name) for first, name in names.items()}


def _are_same(a: np.ndarray, b: np.ndarray) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()


def _contents(action: str, nest: Any) -> tuple[dict[str, Any], Contents]:
    """The nest's entries, and what they were taken from."""
    if current_trace() is not None:
        raise FailedPreconditionError(
            f"at.{action} is in a traced function, whose Python runs only once. Call it outside."
        )
    if isinstance(nest, str | os.PathLike):
        raise InvalidArgumentError(f"The path comes first: write at.{action}(path, nest).")
    for keys, leaf in jax.tree.leaves_with_path(nest):
        # A function, such as an Equinox layer's activation, is not state.
        if not (isinstance(leaf, Holder) or callable(leaf) or Contents(leaf, _is_state).found):
            name = jax.tree_util.keystr(keys, simple=True, separator=".") or "value"
            raise InvalidArgumentError(
                f"at.{action}(path, nest) got a {type(leaf).__name__} as the entry {name!r}, which "
                "cannot be restored in place. Keep it in an at.Variable(value, trainable=False)."
            )
    contents = Contents(nest, lambda item: _is_state(item) or _is_pattern(item))
    entries = {
        name: item
        for name, item in contents.found.items()
        if not _is_pattern(item) or name.endswith("_layout")
    }
    if "__metadata__" in entries:
        raise InvalidArgumentError("safetensors reserves the name '__metadata__'. Use another.")
    if not entries:
        raise InvalidArgumentError(
            f"at.{action} found no Variable, generator or array. Pass the objects that hold them."
        )
    return {name or "value": item for name, item in entries.items()}, contents


def _value(name: str, item: Any) -> np.ndarray:
    if isinstance(item, np.ndarray):
        if isinstance(item, np.ma.MaskedArray):
            raise InvalidArgumentError(
                f"The entry {name!r} is a masked array, whose mask would be lost. Keep its data "
                "and its mask as two arrays."
            )
        return np.asarray(item, item.dtype.newbyteorder("="))
    if _is_pattern(item):
        return np.array(item.tocoo().coords, np.int64)
    if isinstance(item, Variable | Mutable):
        try:
            return item._current()._alias().numpy()  # No tape takes this for a lost gradient.
        except AutotapeError as error:
            raise type(error)(f"The entry {name!r} cannot be saved. {error}") from error
    is_legacy = isinstance(item, np.random.RandomState)
    state = item.get_state(legacy=False) if is_legacy else item.bit_generator.state
    if not is_legacy and isinstance(seeds := item.bit_generator.seed_seq, np.random.SeedSequence):
        state["seed_seq"] = seeds.state  # `spawn` makes its children from this.
    return np.frombuffer(json.dumps(state, default=lambda x: x.tolist()).encode(), np.uint8)


def _set_state(generator: Any, state: dict[str, Any]) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif "seed_seq" in state:  # NumPy has no other way to replace it.
        generator.bit_generator.__setstate__((state, np.random.SeedSequence(**state["seed_seq"])))
    else:
        generator.bit_generator.state = state


def _assignment(
    path: Any, name: str, item: Any, array: np.ndarray, cast: bool
) -> Callable[[], None]:
    """Checks an entry, and gives a function that assigns it."""
    if _is_pattern(item):
        if not _are_same(array, _value(name, item)):
            raise _mismatch(path, f"the sparse array of {name!r} has its values in other places")
        return lambda: None
    if isinstance(item, _GENERATORS):
        try:
            state = json.loads(array.tobytes())
            _set_state(copy.deepcopy(item), state)
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            cause = f"the entry {name!r} is not the state of such a generator ({error})"
            raise _mismatch(path, cause) from None
        return functools.partial(_set_state, item, state)
    is_variable = isinstance(item, Variable)
    can_cast = any(
        jax.dtypes.issubdtype(array.dtype, kind) and jax.dtypes.issubdtype(item.dtype, kind)
        for kind in (np.floating, np.complexfloating)
    )
    is_other_dtype = array.dtype.name != item.dtype.name
    if array.shape != item.shape or (is_other_dtype and not (cast and can_cast)):
        remedy = (
            "Build the nest as it was saved, or leave this out of it and pass allow_extra=True."
        )
        raise _mismatch(
            path,
            f"the entry {name!r} has shape {array.shape} and dtype {array.dtype}, but its "
            f"{'Variable' if is_variable else 'array'} has shape {item.shape} and dtype "
            f"{item.dtype}",
            "To convert it, pass cast=True." if can_cast and array.shape == item.shape else remedy,
        )
    if is_other_dtype:
        array = _converted(path, name, array, item.dtype)
    if not is_variable:
        return functools.partial(item.__setitem__, ..., array)
    try:
        value = item._conforming(from_host(array), "restore")
        return functools.partial(item._store, _placed_as(item, value))
    except AutotapeError as error:
        raise type(error)(f"The entry {name!r} cannot be restored. {error}") from error


def _converted(path: Any, name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    # NumPy has no casts between some of the narrow floats, but float32 holds them all.
    wide = array.astype(np.float32) if array.itemsize < 4 else array
    with np.errstate(all="ignore"):
        converted = wide.astype(dtype)
    if (lost := np.isfinite(wide) & ~np.isfinite(converted)).any():
        cause = f"the entry {name!r} has the value {wide[lost][0]}, which overflows {dtype}"
        raise _mismatch(path, cause, "Restore it into a wider dtype.")
    return converted


def _placed_as(variable: Variable, value: Tensor) -> Tensor:
    """On the Variable's device or mesh. One whose value is lost, or not yet given, has no mesh."""
    spec = spec_of(variable)
    old: Any = None
    with wide_enough([spec]):
        if Meshes.in_use and not spec.axes:
            with contextlib.suppress(Exception):  # A failed host op raises the user's own error.
                old = variable._current()._alias().jax()
        if is_on_mesh(old):
            return from_jax(jax.device_put(value.numpy(), old.sharding))
        return to_device(value, spec.device)


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, sorted(names)[:_LISTED])) + more


def _mismatch(path: Any, cause: str, remedy: str = "Build the nest as it was saved.") -> Exception:
    return InvalidArgumentError(f"{path} does not fit: {cause}. Nothing was restored. {remedy}")
