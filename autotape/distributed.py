"""Joins several processes, so that one `ParallelDevice` can span all their devices."""

import atexit
import sys
from typing import Any

import jax

from autotape.errors import Code, FailedPreconditionError, InvalidArgumentError
from autotape.ops.arguments import integer
from autotape.parallel import cluster

__all__ = ["initialize", "report_error"]

# A peer that hangs or is cut off ends the others after this long. JAX's default is 100.
HEARTBEAT_TIMEOUT_SECONDS = 20


def initialize(
    coordinator_address: str, num_processes: int, process_id: int, **options: Any
) -> None:
    """Connects this process to the others. Call it in each, before anything uses a device.

    Nothing is authenticated or encrypted, so the network must be trusted.

    Args:
        coordinator_address: "host:port" of process 0, which listens on that address alone.
        num_processes: How many processes will join.
        process_id: This one's number, from 0.
        **options: For `jax.distributed.initialize`, such as `local_device_ids`.
    """
    host, _, port = str(coordinator_address).rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InvalidArgumentError(
            f'coordinator_address is {coordinator_address!r}. Give process 0\'s "host:port".'
        )
    count, number = integer("initialize", num_processes), integer("initialize", process_id)
    if not 0 <= number < count:
        raise InvalidArgumentError(
            f"process_id is {number} and num_processes is {count}. Number the processes from 0."
        )
    if jax.distributed.is_initialized():
        raise FailedPreconditionError("This process has already joined others. Initialise once.")
    defaults: dict[str, Any] = {
        "coordinator_bind_address": coordinator_address,
        "cluster_detection_method": "deactivate",
        "heartbeat_timeout_seconds": HEARTBEAT_TIMEOUT_SECONDS,
    }
    try:
        jax.distributed.initialize(coordinator_address, count, number, **defaults | options)
    except RuntimeError as error:
        raise FailedPreconditionError(
            f"Could not join the other processes: {error}\nCall at.distributed.initialize before "
            "making any tensor, with the same address and count in every process."
        ) from error
    cluster.join()
    _report_when_ending()


def _report_when_ending() -> None:
    show = sys.excepthook

    def show_and_report(kind: Any, error: BaseException, traceback: Any) -> None:
        show(kind, error, traceback)
        cluster.report(getattr(error, "code", None), f"raised {kind.__name__}: {error}")

    sys.excepthook = show_and_report
    atexit.register(cluster.report, Code.UNAVAILABLE, "exited without joining this collective.")


def report_error(code: Code | int, message: str) -> None:
    """Makes the next collective of every process, and all later ones, raise this error.

    It returns once each of the others has reached a collective or has exited.
    """
    if integer("report_error", code) not in range(1, len(Code)):
        raise InvalidArgumentError(f"code is {code!r}. Give one of at.errors.Code other than OK.")
    if not cluster.has_joined():
        raise FailedPreconditionError(
            "There are no other processes to tell. Call at.distributed.initialize first."
        )
    cluster.report(Code(code), f"reported: {message}")
