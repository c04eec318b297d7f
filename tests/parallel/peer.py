"""One of two processes: `python -m tests.parallel.peer SCENARIO PORT PROCESS CULPRIT`."""

import json
import os
import pathlib
import signal
import sys
import time

import jax
import numpy as np

import autotape as at
from tests.parallel import training


def say(**facts):
    """On stderr, in one write: Gloo's threads print on stdout."""
    os.write(2, f"\nFACTS {json.dumps(facts)}\n".encode())


def local(tensor):
    return [component.tolist() for component in tensor.device.unpack(tensor)]


def listening_addresses(port):
    """As Linux writes them; None elsewhere."""
    tables = list(pathlib.Path("/proc/self/net").glob("tcp*"))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    found = [row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    return found if tables else None


def healthy(device, me):
    say(trained=training.train(device), traced=training.train(device, traced=True))

    ids = device.device_ids
    x = device.pack([np.full(4, 2 * me + i + 1, np.float32) for i in range(2)])
    say(
        ids=local(ids),
        printed=repr(ids),
        packed_whole=local(device.pack([5, 6, 7, 8])),
        all_max=device.all_max(ids).item(),
        all_gather=device.all_gather(ids).tolist(),
        sum_scatter=local(device.sum_scatter(x * np.arange(4))),
        permute=local(device.permute(ids + 1, [(0, 3), (3, 1)])),
        draws=device.all_gather(device.default_rng(0).normal()).tolist(),
        empty=device.all_sum(x[:0]).tolist(),
    )

    def cubes(w, x):
        return (w * x[0]) ** 3

    by_w, by_x = at.grad(cubes, (0, 1))(1.0, x)
    with at.execution_mode("eager"):
        second = at.grad(at.grad(cubes))(1.0, x).item()
    say(by_w=by_w.item(), by_x=local(by_x[0]), second=second)
    say(tangent=at.jvp(lambda w: device.all_sum(cubes(w, x)), (1.0,), (1.0,))[1].item())
    say(by_packed=at.grad(lambda w: device.pack([w * i for i in range(4)]))(1.0).item())

    # The processes read different things at different times, so their logs are cut differently.
    totals = []
    for step in range(4):
        y = x * step
        total = device.all_sum(y[0]) + 1
        if me == step % 2:
            print(y, total, local(y))
        totals.append(total)
    if me:
        own = at.ParallelDevice(jax.local_devices())
        say(own=own.all_sum(own.device_ids).item())
    say(totals=at.stack(totals).tolist())

    for devices in (jax.devices()[1:], jax.devices()[::-1]):
        try:
            at.ParallelDevice(devices)
        except at.errors.InvalidArgumentError:
            say(**{f"refused_{len(devices)}": True})


def raises(device, x):
    raise KeyError("no such shard")


def kernel_fails(device, x):
    def kernel(value):
        if jax.process_index() == 1:
            raise at.errors.DataLossError("bad record")
        return value

    read = at.define_host_op("Read", kernel, lambda spec: spec)
    return at.function(lambda x: device.all_sum(read(x)))(x)


def all_sum(device, x):
    return device.all_sum(x)


# What the culprit does while the other process calls `all_sum`.
FAULTS = {
    "reports": lambda *_: at.distributed.report_error(at.errors.Code.DATA_LOSS, "bad checksum"),
    "raises": raises,
    "exits": lambda *_: sys.exit(),
    "killed": lambda *_: os.kill(os.getpid(), signal.SIGKILL),
    "other_collective": lambda device, x: device.all_max(x),
    "other_shape": lambda device, x: device.all_sum(x[:1]),
    "kernel_fails": kernel_fails,
}


def faulty(name, device, is_culprit):
    x = device.replicate([1.0, 2.0])
    say(before=device.all_sum(x).tolist())
    first = FAULTS[name] if is_culprit or name == "kernel_fails" else all_sum
    outcomes, start = [], time.monotonic()
    for attempt in (first, all_sum):
        try:
            outcomes.append(repr(attempt(device, x)))
        except at.errors.AutotapeError as error:
            outcomes.append(f"{type(error).__name__}: {error}")
    say(outcomes=outcomes, seconds=time.monotonic() - start)
    say(local=local(x + 1))


if __name__ == "__main__":
    scenario, (port, me, culprit) = sys.argv[1], map(int, sys.argv[2:])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    at.distributed.initialize(f"127.0.0.1:{port}", 2, me)
    if scenario == "healthy":
        say(listening=listening_addresses(port))
        healthy(at.ParallelDevice(), me)
    else:
        faulty(scenario, at.ParallelDevice(), me == culprit)
