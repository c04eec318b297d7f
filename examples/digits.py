"""Trains a small network on scikit-learn's handwritten digits, in a plain Python loop."""

import itertools
import math

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import autotape as at

WIDTHS = (64, 128, 128, 10)
EPOCHS = 60
BATCH_SIZE = 64
PEAK_LEARNING_RATE = 0.3

Layer = tuple[at.Variable, at.Variable]


def new_layer(rng: np.random.Generator, inputs: int, outputs: int) -> Layer:
    """A dense layer's weights and bias."""
    weights = rng.normal(scale=math.sqrt(2 / inputs), size=(inputs, outputs))
    return at.Variable(weights.astype(np.float32)), at.Variable(np.zeros(outputs, np.float32))


def predict(layers: list[Layer], x: np.ndarray | at.Tensor) -> at.Tensor:
    """The logits of each image."""
    for weights, bias in layers[:-1]:
        x = at.nn.relu(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def train(images: np.ndarray, labels: np.ndarray) -> list[Layer]:
    """Stochastic gradient descent with a cosine schedule."""
    rng = np.random.default_rng(0)
    layers = [new_layer(rng, *shape) for shape in itertools.pairwise(WIDTHS)]
    variables = [variable for layer in layers for variable in layer]
    progress = trange(EPOCHS, unit="epoch")
    for epoch in progress:
        learning_rate = PEAK_LEARNING_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        order = rng.permutation(len(images))
        for start in range(0, len(order) - BATCH_SIZE + 1, BATCH_SIZE):
            batch = order[start : start + BATCH_SIZE]
            with at.Tape() as tape:
                losses = at.nn.sparse_softmax_cross_entropy_with_logits(
                    labels=labels[batch], logits=predict(layers, images[batch])
                )
                loss = at.mean(losses)
            for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
                variable.assign_sub(learning_rate * gradient)
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)
    return layers


def load_split() -> list[np.ndarray]:
    """Training images, held-out images (a quarter), and the labels of each."""
    pixels, labels = load_digits(return_X_y=True)
    return train_test_split(
        (pixels / 16).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
    )


def print_accuracy(layers: list[Layer], images: np.ndarray, labels: np.ndarray) -> None:
    """Prints the share of held-out images that get the right label."""
    guesses = at.argmax(predict(layers, images), axis=-1).numpy()
    print(f"Held-out accuracy: {np.mean(guesses == labels):.1%} of {len(guesses)} images")


def main() -> None:
    """Trains on three quarters of the images, and prints the accuracy on the rest."""
    train_images, test_images, train_labels, test_labels = load_split()
    layers = train(train_images, train_labels)
    print_accuracy(layers, test_images, test_labels)


if __name__ == "__main__":
    main()
