"""Trains the network of digits.py on several devices, or in several local processes."""

import argparse
import itertools
import math
import multiprocessing
import multiprocessing.connection
import signal
import socket
import sys

import jax
import numpy as np
from digits import (
    BATCH_SIZE,
    PEAK_LEARNING_RATE,
    WIDTHS,
    Layer,
    load_split,
    new_layer,
    predict,
    print_accuracy,
)
from tqdm import trange

import autotape as at


def train(
    device: at.ParallelDevice, images: np.ndarray, labels: np.ndarray, epochs: int
) -> list[Layer]:
    """The loop of digits.py, with each batch sharded and the loss averaged over the devices."""
    rng = np.random.default_rng(0)  # Every process draws the same weights and batches.
    layers = [new_layer(rng, *shape) for shape in itertools.pairwise(WIDTHS)]
    variables = [variable for layer in layers for variable in layer]
    size = math.ceil(BATCH_SIZE / len(device)) * len(device)
    for epoch in trange(epochs, unit="epoch", disable=jax.process_index() > 0):
        learning_rate = PEAK_LEARNING_RATE * (1 + math.cos(math.pi * epoch / epochs)) / 2
        order = rng.permutation(len(images))
        for start in range(0, len(order) - size + 1, size):
            batch = order[start : start + size]
            x, y = device.shard((images[batch], labels[batch]))
            with at.Tape() as tape:
                losses = at.nn.sparse_softmax_cross_entropy_with_logits(
                    labels=y, logits=predict(layers, x)
                )
                loss = device.all_mean(at.mean(losses))
            for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
                variable.assign_sub(learning_rate * gradient)
            at.sync()  # Makes each step the same program.
    return layers


def train_and_test(device: at.ParallelDevice, epochs: int) -> None:
    """Trains on three quarters of the images, and prints the accuracy on the rest."""
    train_images, test_images, train_labels, test_labels = load_split()
    layers = train(device, train_images, train_labels, epochs)
    if jax.process_index() == 0:
        print(f"Devices: {len(device)}, processes: {jax.process_count()}")
        print_accuracy(layers, test_images, test_labels)


def worker(address: str, processes: int, process_id: int, epochs: int) -> None:
    """One process, with one CPU device."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    at.distributed.initialize(address, processes, process_id)
    train_and_test(at.ParallelDevice(), epochs)


def launch(processes: int, epochs: int) -> None:
    """Runs the workers, and stops them all if one fails or this process is told to stop."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    context = multiprocessing.get_context("spawn")
    running = {}
    try:
        for number in range(processes):
            process = context.Process(target=worker, args=(address, processes, number, epochs))
            process.start()
            running[process.sentinel] = process
        while running:
            process = running.pop(multiprocessing.connection.wait(running)[0])
            process.join()
            if process.exitcode:
                sys.exit(f"A worker ended with status {process.exitcode}.")
    finally:
        for process in running.values():
            process.kill()
            process.join()


def main() -> None:
    """Reads the options."""
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--devices", type=int, default=2, help="CPUs, if too few accelerators")
    where.add_argument("--processes", type=int, help="local processes, of one CPU device each")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    count = options.devices if options.processes is None else options.processes
    if not 1 <= count <= BATCH_SIZE or options.epochs < 1:
        parser.error(f"Use 1 to {BATCH_SIZE} devices or processes, and at least one epoch.")
    if options.processes:
        launch(count, options.epochs)
    else:
        jax.config.update("jax_num_cpu_devices", count)
        devices = jax.devices()[:count] if jax.device_count() >= count else jax.devices("cpu")
        train_and_test(at.ParallelDevice(devices), options.epochs)


if __name__ == "__main__":
    main()
