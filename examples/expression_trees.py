"""A recursive network that learns to evaluate logical expressions.

Each example is another tree, and so another computation. It is plain recursion under a tape, with
no padding and nothing to declare. The network trains on shallow trees, and is tested on deep ones.
"""

import numpy as np
import optax

import autotape as at

WIDTH = 16
BATCH_SIZE = 8
OPERATORS = {
    "not": (1, lambda a: not a),
    "and": (2, lambda a, b: a and b),
    "or": (2, lambda a, b: a or b),
    "if": (3, lambda condition, a, b: a if condition else b),
}

Tree = bool | tuple  # A constant, or an operator's name followed by its operands


def random_tree(rng: np.random.Generator, depth: int) -> Tree:
    """An expression with at most `depth` levels of operators."""
    if depth == 0 or rng.random() < 0.2:
        return bool(rng.integers(2))
    name = str(rng.choice(list(OPERATORS)))
    return name, *(random_tree(rng, depth - 1) for _ in range(OPERATORS[name][0]))


def truth(tree: Tree) -> bool:
    """The expression's value, which is the label."""
    return tree if isinstance(tree, bool) else OPERATORS[tree[0]][1](*map(truth, tree[1:]))


class Dense(at.Module):
    """An affine layer."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int):
        self.weights = at.Variable(rng.normal(0, inputs**-0.5, (inputs, outputs)))
        self.bias = at.Variable(at.zeros(outputs))

    def __call__(self, x: at.Tensor) -> at.Tensor:
        return x @ self.weights + self.bias


class TreeNet(at.Module):
    """A vector for each constant and a layer for each operator, put together as the tree says."""

    def __init__(self, rng: np.random.Generator):
        self.constants = {value: at.Variable(rng.normal(0, 0.5, WIDTH)) for value in (False, True)}
        self.layers = {name: Dense(rng, n * WIDTH, WIDTH) for name, (n, _) in OPERATORS.items()}
        self.head = Dense(rng, WIDTH, 2)

    def encode(self, tree: Tree) -> at.Tensor | at.Variable:
        """The vector of an expression, from those of its operands."""
        if isinstance(tree, bool):
            return self.constants[tree]
        name, *operands = tree
        return at.tanh(self.layers[name](at.concat([self.encode(x) for x in operands])))

    def __call__(self, trees: list[Tree]) -> at.Tensor:
        return self.head(at.stack([self.encode(tree) for tree in trees]))


def main(steps: int = 600) -> None:
    """Trains on new trees at every step, and prints the accuracy on deeper ones."""
    rng = np.random.default_rng(0)
    model = TreeNet(rng)
    optimizer = at.Optimizer(optax.adam(optax.cosine_decay_schedule(0.01, steps)), model)
    for _ in range(steps):
        trees = [random_tree(rng, rng.integers(1, 4)) for _ in range(BATCH_SIZE)]
        with at.Tape() as tape:
            losses = at.nn.sparse_softmax_cross_entropy_with_logits(
                labels=[int(truth(tree)) for tree in trees], logits=model(trees)
            )
            loss = losses.mean()
        # A batch may lack an operator, whose layer then has no gradient.
        optimizer.apply(tape.gradient(loss, model, unconnected_gradients="zero"))

    trees = [random_tree(rng, 6) for _ in range(200)]
    accuracy = np.mean(model(trees).argmax(axis=-1).numpy() == [truth(tree) for tree in trees])
    print(f"Accuracy on trees twice as deep: {accuracy:.1%}")


if __name__ == "__main__":
    main()
