"""Keeps several processes in step, so that a failure is an error and never a hang.

Mismatched collectives give wrong values silently, and JAX has no public channel for errors. So
before each program that holds a collective, the processes gather one fixed-size note from each.
A process that fails or exits sends a note too, which meets the others' next one.
"""

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autotape import errors
from autotape.errors import Code
from autotape.ir.caches import memoized
from autotape.support.jax_trace import outside_traces

_DIGEST_BYTES = 32
_TEXT_BYTES = 990
# How the libraries for collectives sign their errors: on a CPU, and on NVIDIA's and AMD's GPUs
_FROM_TRANSPORT = re.compile("Gloo|NCCL|RCCL|nccl[A-Z]")
_lock = threading.RLock()
_joined = False
_failure: tuple[Code, str] | None = None  # Final: the processes are no longer at the same step


class _Note(NamedTuple):
    code: Code
    digest: bytes
    text: str

    def encoded(self) -> np.ndarray:
        text = self.text.encode(errors="replace")[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0")
        data = bytes([self.code]) + self.digest.ljust(_DIGEST_BYTES, b"\0") + text
        return np.frombuffer(data, np.uint8)

    @classmethod
    def decoded(cls, row: np.ndarray) -> "_Note":
        data = row.tobytes()
        text = data[-_TEXT_BYTES:].rstrip(b"\0").decode(errors="ignore")
        return cls(Code(data[0]), data[1:-_TEXT_BYTES], text)


@memoized("the exchange between processes", 1)
def _gather() -> Any:
    first_devices = {device.process_index: device for device in reversed(jax.devices())}
    devices = [first_devices[process] for process in sorted(first_devices)]
    return jax.pmap(lambda note: jax.lax.all_gather(note, "notes"), "notes", devices=devices)


def _exchange(note: _Note) -> list[_Note]:
    with outside_traces():
        return [_Note.decoded(row) for row in np.asarray(_gather()(note.encoded()[None]))[0]]


def has_joined() -> bool:
    return _joined


def join() -> None:
    """Makes the connections now: they time out if a peer is late to the first collective."""
    global _joined
    if jax.process_count() > 1:
        _exchange(_Note(Code.OK, b"", ""))
    _joined = True


def check_devices(devices: Sequence[Any]) -> None:
    owners = [device.process_index for device in devices]
    if set(owners) == {jax.process_index()}:
        return
    if not _joined:
        raise errors.FailedPreconditionError(
            "A ParallelDevice over several processes needs at.distributed.initialize. Call it in "
            "place of jax.distributed.initialize."
        )
    share = len(devices) // jax.process_count()
    if owners != [process for process in range(jax.process_count()) for _ in range(share)]:
        raise errors.InvalidArgumentError(
            f"The devices belong to the processes {owners}. List only this process's devices, or "
            "equally many of every process, in the order of the processes."
        )


@contextlib.contextmanager
def collective(digest: bytes, summary: str, confirm: bool) -> Iterator[None]:
    """Enters once every process is about to run the program `digest`, and raises otherwise.

    With `confirm`, it also leaves only if no process failed: a failed host op sends on zeros.
    """
    global _failure
    note = _Note(Code.OK, digest, summary)
    with _lock:
        _agree_on(note)
        try:
            yield
        except Exception as error:
            # The others may have gone on, so this program must not be tried again.
            is_from_jax = isinstance(error, ValueError | jax.errors.JaxRuntimeError)
            if is_from_jax and _FROM_TRANSPORT.search(str(error)):
                _failure = _lost(error)
                raise _error(*_failure) from error
            report(getattr(error, "code", None), f"raised {type(error).__name__}: {error}")
            raise
        if confirm:
            _agree_on(note)


def _agree_on(note: _Note) -> None:
    global _failure
    if _failure is None:
        try:
            _failure = _disagreement(_exchange(note))
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            _failure = _lost(error)
    if _failure is not None:
        raise _error(*_failure)


def _disagreement(notes: Sequence[_Note]) -> tuple[Code, str] | None:
    for note in notes:
        if note.code != Code.OK:
            return note.code, note.text
    for process, note in enumerate(notes):
        if note.digest != notes[0].digest:
            return Code.FAILED_PRECONDITION, (
                f"The processes called different collectives. Process 0 called {notes[0].text}, "
                f"but process {process} called {note.text}. Every process must call the same "
                "collectives in the same order, in programs of the same ops and shapes."
            )
    return None


def _lost(error: Exception) -> tuple[Code, str]:
    return Code.UNAVAILABLE, f"Another process died or cannot be reached. Restart them all. {error}"


def report(code: Any, event: str) -> None:
    """Fails every later collective. Returns once the others have reached one, or have exited."""
    global _failure
    code = code if isinstance(code, Code) and code != Code.OK else Code.UNKNOWN
    with _lock:
        if _failure is None and jax.process_count() > 1:
            _failure = code, f"{code.name}: process {jax.process_index()} {event}"
            with contextlib.suppress(ValueError, jax.errors.JaxRuntimeError):  # A peer is dead.
                _exchange(_Note(code, b"", _failure[1]))


def _error(code: Code, message: str) -> Exception:
    kinds = errors.AutotapeError.__subclasses__()
    return next(kind for kind in kinds if kind.code == code)(message)
