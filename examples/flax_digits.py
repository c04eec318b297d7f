"""Trains a Flax network, with batch normalisation and dropout, in a plain Python loop."""

import jax
import numpy as np
import optax
from digits import load_split
from flax import nnx

import autotape as at

WIDTH = 128
EPOCHS = 20
BATCH_SIZE = 64


class Network(nnx.Module):
    """An ordinary Flax model, which knows nothing of autotape."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(64, WIDTH, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(WIDTH, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(WIDTH, 10, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


def main() -> None:
    """Prints the last loss and the held-out accuracy of each epoch."""
    images, test_images, labels, test_labels = load_split()
    model = at.lift_model(Network(nnx.Rngs(0)))
    optimizer = at.Optimizer(optax.adamw(3e-3), model)
    rng = np.random.default_rng(0)

    for epoch in range(1, EPOCHS + 1):
        model.train()
        order = rng.permutation(len(images))
        for start in range(0, len(order) - BATCH_SIZE + 1, BATCH_SIZE):
            batch = order[start : start + BATCH_SIZE]
            with at.Tape() as tape:
                losses = at.nn.sparse_softmax_cross_entropy_with_logits(
                    labels=labels[batch], logits=model(images[batch])
                )
                loss = at.mean(losses)
            optimizer.apply(tape.gradient(loss, model))

        model.eval()
        guesses = at.argmax(model(test_images), axis=-1).numpy()
        print(f"Epoch {epoch}: loss {loss:.4f}, accuracy {np.mean(guesses == test_labels):.1%}")


if __name__ == "__main__":
    main()
