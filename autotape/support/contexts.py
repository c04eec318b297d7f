"""Context managers that are left even if a KeyboardInterrupt lands in `__enter__` or `__exit__`.

No `finally` can promise that, since the interrupt may come before its first line. But a `with`
statement holds the `__exit__` that it looked up until the statement is over, however it ends. So
each statement gets an `__exit__` of its own, whose death finishes what was not finished.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec

from autotape.errors import FailedPreconditionError

_Parameters = ParamSpec("_Parameters")


def _exit(self: "Guarded", *exception: object) -> None:
    self._leave()
    self._guard = None


class _ExitPerStatement:
    def __get__(self, instance: "Guarded | None", owner: type | None = None) -> Any:
        if instance is None:
            return _exit
        # Unlike a Python function, a partial has no frame in which a traceback could keep it.
        method = functools.partial(_exit, instance)
        instance._last_exit = weakref.ref(method)
        return method


class Guarded:
    """A subclass's `__enter__` calls `_arm` before it changes anything."""

    _last_exit: Any = None
    _guard: Any = None

    def _arm(self) -> None:
        if self._last_exit is not None and self._last_exit() is not None:
            self._guard = weakref.ref(self._last_exit(), functools.partial(_exit, self))

    def _leave(self) -> None:
        """Undoes `__enter__`, or any part of it. It may be run twice."""
        raise NotImplementedError

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = _ExitPerStatement()


class Context(Guarded):
    """What a `@context` function returns. It can also decorate a function."""

    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self._start = start
        self._undo: Callable[[], object] | None = None

    def __enter__(self) -> Any:
        if self._undo is not None:
            raise FailedPreconditionError("This context is already entered. Make a new one.")
        steps = self._start()
        undo = next(steps)
        self._arm()
        self._undo = undo
        try:
            return next(steps, None)
        except BaseException:
            _exit(self)
            raise

    def _leave(self) -> None:
        if self._undo is not None:
            self._undo()
            self._undo = None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with Context(self._start):
                return function(*args, **kwargs)

        return inside


def context(generator: Callable[_Parameters, Iterator[Any]]) -> Callable[_Parameters, Context]:
    """Makes a context manager of a generator that yields its undo *before* it changes anything.

    The undo may be run twice. A second yield gives the value for `as`.
    """

    @functools.wraps(generator)
    def make(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Context:
        return Context(functools.partial(generator, *args, **kwargs))

    return make


@context
def overriding(target: object, **attributes: Any) -> Iterator[Any]:
    """A context in which `target` has these attributes."""

    def assign(values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(target, name, value)

    yield functools.partial(assign, {name: getattr(target, name) for name in attributes})
    assign(attributes)
