"""Times a data-parallel step of the wide workload beside a hand-written jax.pmap."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import autotape as at
from benchmarks.command import in_fresh_process, positive, row, timing_cells, timing_header
from benchmarks.engines import AUTOTAPE, JAX, Step
from benchmarks.measure import measure_steps
from benchmarks.workloads import WORKLOADS, Arrays, Workload

WORKLOAD = "wide"


def _pmap(workload: Workload, devices: Sequence[Any]) -> Step:
    """Its inputs are already in place, and it reads one copy of each result."""

    def averaged(parameters: Arrays, data: Arrays) -> Arrays:
        loss, gradients = jax.value_and_grad(workload.loss, 1)(JAX, parameters, data)
        return jax.lax.pmean({"loss": loss} | gradients, "devices")

    mapped = jax.pmap(averaged, "devices", in_axes=(None, 0), out_axes=None, devices=devices)
    mesh = Mesh(np.array(devices), ("devices",))
    parameters = jax.device_put(workload.parameters, NamedSharding(mesh, PartitionSpec()))
    parts = jax.tree.map(lambda x: np.stack(np.split(x, len(devices))), workload.batches[0])
    data = jax.device_put(parts, NamedSharding(mesh, PartitionSpec("devices")))
    return lambda _: {name: np.asarray(x) for name, x in mapped(parameters, data).items()}


def _autotape(
    workload: Workload, devices: Sequence[Any], transform: Callable[[Any], Any] = lambda f: f
) -> Step:
    device = at.ParallelDevice(devices)
    parameters = jax.tree.map(at.Variable, workload.parameters)
    shards = device.shard(workload.batches[0])

    @transform
    def differentiate(data: Arrays) -> Arrays:
        with at.Tape() as tape:
            loss = device.all_mean(workload.loss(AUTOTAPE, parameters, data))
        return {"loss": loss} | tape.gradient(loss, parameters)

    return lambda _: {name: x.numpy() for name, x in differentiate(shards).items()}


ENGINES: dict[str, Callable[[Workload, Sequence[Any]], Step]] = {
    "jax.pmap": _pmap,
    "autotape": _autotape,
    "at.function": lambda workload, devices: _autotape(workload, devices, at.function),
}


def rows_for(count: int, rounds: int, block: int) -> list[str]:
    """Checks that the engines agree on `count` devices, times them, and gives their rows."""
    jax.config.update("jax_num_cpu_devices", count)
    devices = jax.devices()[:count] if jax.device_count() >= count else jax.devices("cpu")
    workload = WORKLOADS[WORKLOAD]()
    steps = {name: make_step(workload, devices) for name, make_step in ENGINES.items()}
    subject = f"{count} x {devices[0].device_kind}"
    results = measure_steps(steps, 1, rounds, block)
    return [row(subject, name, *timing_cells(result)) for name, result in results.items()]


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser("python -m benchmarks.parallel", description=__doc__)
    parser.add_argument("--devices", type=positive, default=2, help="CPUs, if too few accelerators")
    parser.add_argument("--rounds", type=positive, default=12, help="timed blocks for each engine")
    parser.add_argument("--block", type=positive, default=15, help="steps in a block")
    options = parser.parse_args(arguments)
    batch = len(WORKLOADS[WORKLOAD]().batches[0]["x"])
    if batch % options.devices:
        parser.error(f"--devices must divide the batch size, {batch}.")
    print(*timing_header("Devices", "jax.pmap"), sep="\n", flush=True)
    print(*in_fresh_process(rows_for, options.devices, options.rounds, options.block), sep="\n")


if __name__ == "__main__":
    main()
