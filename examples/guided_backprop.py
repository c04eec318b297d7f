"""Shows which pixels drive a digit classifier, by changing Relu's rule for one tape only."""

import argparse
from collections.abc import Callable, Sequence

import numpy as np
from digits import Layer, predict, train
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import autotape as at

guided = at.GradientRegistry(parent=at.default_registry)


@guided.register("Relu")
def guided_relu(op: at.ForwardOperation) -> Callable[[at.Tensor], at.Tensor]:
    """Passes only positive gradients, and only through active units."""
    active = op.inputs[0] > 0
    return lambda g: at.where(active & (g > 0), g, 0.0)


def saliency(layers: list[Layer], images: np.ndarray, registry: at.GradientRegistry) -> np.ndarray:
    """The gradient of each image's highest logit by its pixels, under `registry`'s rules."""
    x = at.asarray(images)
    with at.Tape(registry=registry, watch_accessed_variables=False) as tape:
        tape.watch(x)
        scores = at.max(predict(layers, x), axis=-1)
    return tape.gradient(scores, x).numpy()


def plot(rows: dict[str, np.ndarray]) -> Figure:
    """A row of 8x8 pictures for each entry."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for panel, (title, pictures) in zip(figure.subfigures(len(rows)), rows.items(), strict=True):
        panel.suptitle(title)
        for axes, picture in zip(panel.subplots(1, len(pictures)), pictures, strict=True):
            limit = np.abs(picture).max()
            axes.imshow(picture.reshape(8, 8), cmap="RdBu_r", vmin=-limit, vmax=limit)
            axes.set(xticks=[], yticks=[])
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Trains the classifier, and plots both gradients for ten images that it has not seen."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="guided_backprop.png", help="where to save the plot")
    output = parser.parse_args(arguments).output
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    layers, shown = train(images[10:], labels[10:]), images[:10]
    rows = {
        "Image": shown,
        "Gradient (red raises the score, blue lowers it)": saliency(
            layers, shown, at.default_registry
        ),
        "Guided backprop": saliency(layers, shown, guided),
    }
    plot(rows).savefig(output, dpi=120)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
