"""Draws which tokens of a prompt drive GPT-2's next one, optionally after fine-tuning."""

import argparse
import pathlib
from collections.abc import Iterator, Sequence

import numpy as np
import optax
from gpt2_model import GPT2, load
from matplotlib.figure import Figure

import autotape as at

PROMPT = "The Statue of Liberty stands in the harbor of New"
BATCH, WINDOW = 4, 64


def saliency(model: GPT2, tokens: Sequence[int]) -> tuple[int, float, np.ndarray]:
    """The likeliest next token, its probability, and a score for each of `tokens`.

    A score is the norm of the log-probability's gradient by that token's embedding.
    """
    with at.Tape() as tape:
        embeddings = model.embed(np.asarray(tokens))
        log_probabilities = at.nn.log_softmax(model.logits(embeddings)[-1])
        predicted = at.argmax(log_probabilities)
        target = log_probabilities[predicted]
    # The source is an intermediate tensor, so no weight's gradient is computed.
    scores = at.linalg.norm(tape.gradient(target, embeddings), axis=-1)
    probability = at.exp(target)
    return predicted.item(), probability.item(), scores.numpy()


def fine_tune(model: GPT2, tokens: Sequence[int], steps: int, rate: float) -> Iterator[float]:
    """Takes Adam steps on random windows of `tokens`, and yields the loss before each."""
    transform = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))
    optimizer = at.Optimizer(transform, model.weights)

    @at.function
    def step(batch: at.Tensor) -> at.Tensor:
        with at.Tape() as tape:
            loss = model.loss(batch)
        optimizer.apply(tape.gradient(loss, model.weights))
        return loss

    length = min(WINDOW, model.config["n_positions"], len(tokens))
    windows = np.lib.stride_tricks.sliding_window_view(tokens, length)
    rng = np.random.default_rng(0)
    for _ in range(steps):
        yield step(windows[rng.integers(len(windows), size=BATCH)]).item()


def plot(pieces: Sequence[str], scores: np.ndarray, title: str) -> Figure:
    """A bar for each piece of the prompt, from top to bottom."""
    figure = Figure(figsize=(7, 1.3 + 0.25 * len(pieces)), layout="constrained")
    axes, rows = figure.subplots(), range(len(pieces))
    axes.barh(rows, scores)
    # Without parse_math=False, text between two dollar signs would be read as a formula.
    axes.set_yticks(rows, [f"“{_visible(piece)}”" for piece in pieces], parse_math=False)
    axes.set_title(_visible(title), parse_math=False)
    axes.set_xlabel("Norm of the log-probability's gradient by the token's embedding")
    axes.set_ylim(len(pieces) - 0.4, -0.6)
    return figure


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT, help="the text to continue")
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a folder, or a Hugging Face repository"
    )
    parser.add_argument("--output", default="gpt2_saliency.png", help="where to save the plot")
    parser.add_argument(
        "--fine-tune", type=pathlib.Path, metavar="FILE", help="first train on this UTF-8 text"
    )
    parser.add_argument("--steps", type=int, default=10, help="how many steps to train")
    parser.add_argument("--learning-rate", type=float, default=5e-5, help="Adam's step size")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Loads the model, fine-tunes it if asked to, and plots the prompt's saliency."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        text = options.fine_tune.read_text("utf-8") if options.fine_tune else None
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.fine_tune} as UTF-8 text: {error}")
    try:
        model, tokenizer = load(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}: {error}")
    prompt, limit = tokenizer.encode(options.prompt), model.config["n_positions"]
    if not 1 <= len(prompt) <= limit:
        parser.error(f"the prompt has {len(prompt)} tokens, but the model takes 1 to {limit}")

    if text is not None:
        tokens = tokenizer.encode(text).ids
        if len(tokens) < 2:
            parser.error(f"{options.fine_tune} needs at least 2 tokens to train on")
        for step, loss in enumerate(fine_tune(model, tokens, options.steps, options.learning_rate)):
            print(f"Step {step + 1}: loss {loss:.3f}")

    predicted, probability, scores = saliency(model, prompt.ids)
    # A token may be part of a character, so labels come from the prompt, not from decoding.
    pieces = [options.prompt[start:stop] for start, stop in prompt.offsets]
    word = tokenizer.decode([predicted], skip_special_tokens=False)
    title = f"Next token: “{word}”, with probability {probability:.2f}"
    plot(pieces, scores, title).savefig(options.output, dpi=120)
    print(f"{_visible(title)}\nSaved {options.output}")


if __name__ == "__main__":
    main()
