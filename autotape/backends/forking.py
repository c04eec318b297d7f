"""A forked process lacks XLA's threads, so if its parent had started them, compiling would hang."""

import os
import sys

from autotape import core
from autotape.backends.interface import counts
from autotape.errors import FailedPreconditionError


class Process:
    can_compile = True


def _in_child() -> None:
    # Any use of JAX starts them, and JAX has no public way to ask that does not start them too.
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    Process.can_compile = not (has_started or any(counts.values()) or core.interpreted_ops())


def refuse_if_forked() -> None:
    if not Process.can_compile:
        raise FailedPreconditionError(
            "This op must be compiled, which XLA cannot do in a process that was forked after JAX "
            'had started. Start workers with multiprocessing.get_context("spawn").'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
