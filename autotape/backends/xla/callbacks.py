"""Whether a program can call back to Python. JAX hands a callback its arguments on a CPU device."""

import jax

from autotape.errors import FailedPreconditionError


def can_call_back() -> bool:
    try:
        return bool(jax.local_devices(backend="cpu"))
    except RuntimeError:
        return False


def require_callbacks(subject: str) -> None:
    if not can_call_back():
        raise FailedPreconditionError(
            f"{subject} calls Python from inside a program, for which JAX needs its CPU backend. "
            'Add it to the platforms, as in JAX_PLATFORMS="cuda,cpu".'
        )
