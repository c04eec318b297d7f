"""A residual network on scikit-learn's digits: batch statistics, a schedule, and resuming.

Stop it at any time and run it again: it goes on from the last epoch, to the same weights.
"""

import argparse
import math
import pathlib

import numpy as np
import optax
from digits import load_split

import autotape as at

WIDTH = 16
BATCH_SIZE = 64
MOMENTUM = 0.9  # Of the running statistics
EPSILON = 1e-5


class ConvNorm(at.Module):
    """A convolution, then batch normalisation."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int, stride: int = 1):
        self.kernel = at.Variable(rng.normal(0, math.sqrt(2 / 9 / inputs), (3, 3, inputs, outputs)))
        self.scale, self.offset = at.Variable(at.ones(outputs)), at.Variable(at.zeros(outputs))
        self.mean = at.Variable(at.zeros(outputs), trainable=False)
        self.variance = at.Variable(at.ones(outputs), trainable=False)
        self.stride = stride

    def __call__(self, x: at.Tensor, training: bool) -> at.Tensor:
        x = at.nn.conv(x, self.kernel, self.stride, "SAME")
        if not training:
            return (x - self.mean) / at.sqrt(self.variance + EPSILON) * self.scale + self.offset
        y, mean, variance = at.nn.fused_batch_norm(x, self.scale, self.offset, epsilon=EPSILON)
        for running, of_batch in [(self.mean, mean), (self.variance, variance)]:
            running.assign(MOMENTUM * running + (1 - MOMENTUM) * at.stop_gradient(of_batch))
        return y


class Block(at.Module):
    """Two layers and a shortcut. A stride of 2 halves the image and doubles the channels."""

    def __init__(self, rng: np.random.Generator, inputs: int, stride: int):
        self.first = ConvNorm(rng, inputs, inputs * stride, stride)
        self.second = ConvNorm(rng, inputs * stride, inputs * stride)
        self.shortcut = ConvNorm(rng, inputs, inputs * stride, stride) if stride > 1 else None

    def __call__(self, x: at.Tensor, training: bool) -> at.Tensor:
        change = self.second(at.nn.relu(self.first(x, training)), training)
        return at.nn.relu(change + (self.shortcut(x, training) if self.shortcut else x))


class ResNet(at.Module):
    """From rows of 64 pixels to the logits of the ten digits."""

    def __init__(self, rng: np.random.Generator):
        self.stem = ConvNorm(rng, 1, WIDTH)
        self.blocks = [Block(rng, WIDTH, stride) for stride in (1, 2)]
        self.head = at.Variable(at.zeros((2 * WIDTH, 10)))
        self.dropout_rng = at.random.default_rng(0)

    def __call__(self, pixels: at.Tensor, training: bool) -> at.Tensor:
        x = at.nn.relu(self.stem(at.reshape(pixels, (-1, 8, 8, 1)), training))
        for block in self.blocks:
            x = block(x, training)
        x = x.mean(axis=(1, 2))
        return (at.nn.dropout(x, 0.1, self.dropout_rng) if training else x) @ self.head


def train(checkpoint: pathlib.Path, epochs: int) -> None:
    """Trains until `epochs` are done, and evaluates and saves after each."""
    images, test_images, labels, test_labels = load_split()
    steps = len(images) // BATCH_SIZE
    rng = np.random.default_rng(0)
    model = ResNet(rng)
    schedule = optax.warmup_cosine_decay_schedule(0.0, 0.02, steps // 2, epochs * steps)
    optimizer = at.Optimizer(optax.adamw(schedule), model)  # Its state has the schedule's step.
    epoch = at.Variable(0, trainable=False)

    state = {"model": model, "optimizer": optimizer, "rng": rng, "epoch": epoch}
    if checkpoint.exists():
        at.restore(checkpoint, state)
        print(f"Resuming from {checkpoint}, after epoch {epoch.item()} of {epochs}")

    @at.function
    def step(images: at.Tensor, labels: at.Tensor) -> at.Tensor:
        with at.Tape() as tape:
            logits = model(images, training=True)
            losses = at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
            loss = losses.mean()
        optimizer.apply(tape.gradient(loss, model))
        return loss

    while epoch < epochs:
        batches = rng.permutation(len(images))[: steps * BATCH_SIZE].reshape(steps, -1)
        loss = np.mean([step(images[batch], labels[batch]).item() for batch in batches])
        guesses = model(test_images, training=False).argmax(axis=-1).numpy()
        epoch.assign_add(1)
        at.save(checkpoint, state)
        accuracy = np.mean(guesses == test_labels)
        print(f"Epoch {epoch.item()}: loss {loss:.4f}, held-out accuracy {accuracy:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=pathlib.Path, default="resnet.safetensors")
    parser.add_argument("--epochs", type=int, default=10)
    train(**vars(parser.parse_args()))
