"""Keeps a library's `except` from taking autotape's refusal for a failure of its own.

It would go on with a default value or another method, and give a result that differs from its usual
one with no error.
"""

import contextlib
import sys
import threading
from typing import Any

from autotape.errors import CutGradientError, FailedPreconditionError, UnimplementedError

_REFUSALS = (CutGradientError, FailedPreconditionError, UnimplementedError)


def refusal_in(error: BaseException | None) -> BaseException | None:
    """That one which is `error` or led to it. NumPy raises errors of its own from autotape's."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, _REFUSALS):
            return error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def reraise_refusal() -> None:
    if (refusal := refusal_in(sys.exception())) is not None:
        raise refusal from None


class Thread(threading.Thread):
    """An error in a thread is only printed, and would leave that thread's results as they were."""

    _refusal: BaseException | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            if (refusal := refusal_in(error)) is None:
                raise
            self._refusal = refusal

    def join(self, timeout: float | None = None) -> None:
        super().join(timeout)
        if self._refusal is not None:
            raise self._refusal


class suppress(contextlib.suppress):
    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return refusal_in(error) is None and super().__exit__(kind, error, traceback)
