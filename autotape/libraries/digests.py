"""`hashlib` in a twin, where a library names its stored results by a digest of its parameters.

Those of a plain run have no derivative. So the text of a recorded number has a digest of its own
under each tape, and the library computes them again.
"""

import hashlib
import os
import random
import threading
from collections.abc import Callable
from typing import Any

from autotape.errors import CutGradientError
from autotape.libraries.texts import Bytes, Text, holds_text, marked
from autotape.libraries.values import is_recorded, recorded_in
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.mutable import Mutable
from autotape.runtime.state import active_recorders
from autotape.scipy._scientific.rules import as_tensor
from autotape.support.location import user_location


class _Salt(threading.local):
    value = b""
    witness: Any = None  # It was computed under the tapes that `value` belongs to.


_salt = _Salt()


def _salt_for(source: Any) -> bytes:
    tensor, witness = as_tensor(source), _salt.witness
    recorders = [each for each in active_recorders() if each.tracks(tensor)]
    if witness is None or not all(each.tracks(witness) for each in recorders):
        _salt.value, _salt.witness = os.urandom(16), as_tensor(asarray(source).sum() * 1)
    return _salt.value


def _refusal(what: str) -> Exception:
    return CutGradientError(
        f"At {user_location()}, {what}. If that is the key of a cache, a stored result would have "
        "no gradient. Call the library's functions that work below that cache, or pass x.numpy() "
        "if no gradient is meant."
    )


class _Hasher:
    def __init__(self, real: Any) -> None:
        self._real, self._sources = real, list[Any]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def update(self, data: Any, /) -> None:
        if is_recorded(data):
            raise _refusal("a digest is made of a recorded array")
        if type(data) is Bytes and (sources := list(recorded_in(data._sources))):
            self._sources = [*self._sources, *sources]
            self._real.update(_salt_for(sources[0]))
        self._real.update(data.tobytes() if isinstance(data, Mutable) else data)

    def copy(self) -> "_Hasher":
        other = _Hasher(self._real.copy())
        other._sources = self._sources
        return other

    def hexdigest(self, *length: int) -> str:
        text = marked(self._real.hexdigest(*length), self._sources)
        if type(text) is Text:
            text._is_digest = True
        return text

    def digest(self, *length: int) -> bytes:
        if self._sources:  # Bytes may become a seed, which must be that of a plain run.
            raise _refusal("a binary digest is made of the text of a recorded number")
        return self._real.digest(*length)


def _hashing(real: Any, data_at: int) -> Callable[..., Any]:
    def start(*args: Any, **kwargs: Any) -> Any:
        data = [*args[data_at:], *(kwargs.pop(x) for x in ("data", "string") if x in kwargs)]
        hasher = _Hasher(real(*args[:data_at], **kwargs))
        for part in data:
            hasher.update(part)
        return hasher

    return start


def _int(*args: Any, **kwargs: Any) -> int:
    if len(args) + len(kwargs) > 1 and holds_text(args):
        raise _refusal("an integer is made of a digest or the text of a recorded number")
    return int(*args, **kwargs)


def _seeding(real: Callable[..., Any]) -> Callable[..., Any]:
    def seed(*args: Any, **kwargs: Any) -> Any:
        if holds_text(args, kwargs):
            raise _refusal("a seed is made of a digest or the text of a recorded number")
        return real(*args, **kwargs)

    return seed


REPLACEMENTS: dict[Any, Any] = {
    **{real: _hashing(real, 0) for real in map(vars(hashlib).get, hashlib.algorithms_guaranteed)},
    hashlib.new: _hashing(hashlib.new, 1),
    int: _int,
    **{real: _seeding(real) for real in (random.seed, random.Random)},
}
