"""Status codes and exceptions. Each exception also inherits the natural builtin."""

import enum

from numpy import exceptions as _exceptions


class Code(enum.IntEnum):
    """The canonical status codes."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class AutotapeError(Exception):
    """The base of autotape's errors; `code` is the status code."""

    code: Code = Code.UNKNOWN


class CancelledError(AutotapeError, RuntimeError):
    """The work was cancelled."""

    code = Code.CANCELLED


class UnknownError(AutotapeError, RuntimeError):
    """A failure that fits no other code."""

    code = Code.UNKNOWN


class InvalidArgumentError(AutotapeError, ValueError):
    """An argument has the wrong shape, dtype or value."""

    code = Code.INVALID_ARGUMENT


class AxisError(InvalidArgumentError, _exceptions.AxisError):
    """An axis is out of range. It is also NumPy's error, a ValueError and an IndexError."""


class BadIndexError(InvalidArgumentError, IndexError):
    """An index of the wrong kind or count, which NumPy reports as an IndexError."""


class CutGradientError(InvalidArgumentError):
    """A value that is being recorded would leave for code that passes no gradient."""


class NumericsError(InvalidArgumentError, FloatingPointError):
    """`check_numerics` or `detect_anomalies` found a NaN or an inf."""


class DeadlineExceededError(AutotapeError, TimeoutError):
    """The work did not finish in time."""

    code = Code.DEADLINE_EXCEEDED


class NotFoundError(AutotapeError, LookupError):
    """Something that was asked for, such as a gradient rule, does not exist."""

    code = Code.NOT_FOUND


class AlreadyExistsError(AutotapeError, ValueError):
    """The name is taken."""

    code = Code.ALREADY_EXISTS


class PermissionDeniedError(AutotapeError, PermissionError):
    """The caller may not do this."""

    code = Code.PERMISSION_DENIED


class ResourceExhaustedError(AutotapeError, MemoryError):
    """A device ran out of memory."""

    code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(AutotapeError, RuntimeError):
    """An object is in the wrong state for this call."""

    code = Code.FAILED_PRECONDITION


class AbortedError(AutotapeError, RuntimeError):
    """The work was abandoned part way."""

    code = Code.ABORTED


class OutOfRangeError(AutotapeError, IndexError):
    """An index or class label is out of range."""

    code = Code.OUT_OF_RANGE


class UnimplementedError(AutotapeError, NotImplementedError):
    """This is not supported."""

    code = Code.UNIMPLEMENTED


class NotLinearError(UnimplementedError):
    """Forward mode met a rule that has no transpose."""


class InternalError(AutotapeError, RuntimeError):
    """A kernel or the engine failed while running."""

    code = Code.INTERNAL


class UnavailableError(AutotapeError, ConnectionError):
    """A peer or device cannot be reached."""

    code = Code.UNAVAILABLE


class DataLossError(AutotapeError, RuntimeError):
    """Data was lost or corrupted."""

    code = Code.DATA_LOSS


class UnauthenticatedError(AutotapeError, PermissionError):
    """The caller has no valid credentials."""

    code = Code.UNAUTHENTICATED


class GradientCheckError(AssertionError):
    """A derivative disagrees with finite differences, or with another mode."""
