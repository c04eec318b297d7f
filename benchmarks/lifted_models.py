"""Training steps of Flax and Equinox models under `lift_model`, against the library's own jit."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import autotape as at
from benchmarks.command import positive, row

BATCHES, CLASSES, LENGTH, WIDTH, HEADS, RATE = 4, 10, 32, 64, 4, 0.1
MODELS = "mlp", "cnn", "transformer"
LIBRARIES = "flax", "equinox"
ENGINES = "library", "autotape", "at.function"
TRANSFORM = optax.adam(1e-3)
Step = Callable[[Any, Any, Any], Any]


def _initial_key(seed: int) -> Any:
    """Initialisers compile several times sooner for this generator than for the default."""
    return jax.random.key(seed, impl="unsafe_rbg")


def flax_layers(name: str) -> list[Any]:
    from flax import nnx

    rngs = nnx.Rngs(params=_initial_key(0), dropout=0)

    class Block(nnx.Module):
        def __init__(self) -> None:
            self.norms = nnx.List([nnx.LayerNorm(WIDTH, rngs=rngs) for _ in range(2)])
            self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)
            self.up = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
            self.down = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)

        def __call__(self, x: Any) -> Any:
            x = x + self.attention(self.norms[0](x), mask=np.tri(LENGTH, dtype=bool))
            return x + self.down(jax.nn.gelu(self.up(self.norms[1](x))))

    def linear(inputs: int, outputs: int) -> Any:
        return nnx.Linear(inputs, outputs, rngs=rngs)

    def stage(inputs: int, outputs: int) -> list[Any]:
        convolution = nnx.Conv(inputs, outputs, (3, 3), 2, use_bias=False, rngs=rngs)
        return [convolution, nnx.BatchNorm(outputs, rngs=rngs), jax.nn.relu]

    if name == "mlp":
        layers = [linear(784, 256), jax.nn.relu, linear(256, 256), jax.nn.relu]
        return [*layers, linear(256, CLASSES)]
    if name == "cnn":
        layers = [*stage(3, 16), *stage(16, 32), jax.vmap(jnp.ravel), nnx.Dropout(RATE, rngs=rngs)]
        return [*layers, linear(32 * 8 * 8, CLASSES)]
    embedding = nnx.Embed(CLASSES, WIDTH, rngs=rngs)
    return [embedding, Block(), Block(), linear(WIDTH, CLASSES)]


def equinox_layers(name: str) -> list[Any]:
    nn, keys = eqx.nn, map(_initial_key, itertools.count())

    class Block(eqx.Module):
        norms: list[nn.LayerNorm]
        attention: nn.MultiheadAttention
        mlp: nn.MLP

        def __init__(self) -> None:
            self.norms = [nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)]
            self.attention = nn.MultiheadAttention(HEADS, WIDTH, key=next(keys))
            self.mlp = nn.MLP(WIDTH, WIDTH, 4 * WIDTH, 1, jax.nn.gelu, key=next(keys))

        def __call__(self, x: Any, key: Any) -> Any:
            h = jax.vmap(self.norms[0])(x)
            x = x + self.attention(h, h, h, mask=np.tri(LENGTH, dtype=bool))
            return x + jax.vmap(self.mlp)(jax.vmap(self.norms[1])(x))

    class PerToken(eqx.Module):
        layer: eqx.Module

        def __call__(self, x: Any, key: Any) -> Any:
            return jax.vmap(self.layer)(x)

    def linear(inputs: int, outputs: int) -> Any:
        return nn.Linear(inputs, outputs, key=next(keys))

    def stage(inputs: int, outputs: int) -> list[Any]:
        convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, use_bias=False, key=next(keys))
        return [convolution, nn.BatchNorm(outputs, "batch", mode="batch"), relu]

    relu = nn.Lambda(jax.nn.relu)
    if name == "mlp":
        return [linear(784, 256), relu, linear(256, 256), relu, linear(256, CLASSES)]
    if name == "cnn":
        layers = [*stage(3, 16), *stage(16, 32), nn.Lambda(jnp.ravel), nn.Dropout(RATE)]
        return [*layers, linear(32 * 8 * 8, CLASSES)]
    embedding = PerToken(nn.Embedding(CLASSES, WIDTH, key=next(keys)))
    return [embedding, Block(), Block(), PerToken(linear(WIDTH, CLASSES))]


def new_model(library: str, name: str) -> Any:
    """It ends in an identity function of its own, so that no two models share a trace."""
    if library == "flax":
        from flax import nnx

        return nnx.Sequential(*flax_layers(name), lambda x: x)
    return eqx.nn.Sequential([*equinox_layers(name), eqx.nn.Lambda(lambda x: x)])


def batches(library: str, name: str) -> list[tuple]:
    """Inputs, labels, and the data of a key for Equinox's dropout."""
    rng, image = np.random.default_rng(0), (32, 32, 3) if library == "flax" else (3, 32, 32)

    def batch() -> tuple:
        key = rng.integers(2**32, size=2, dtype=np.uint32) if name == "cnn" else None
        if name == "transformer":
            return *rng.integers(CLASSES, size=(2, 16, LENGTH), dtype=np.int32), key
        x = rng.standard_normal((128, 784) if name == "mlp" else (32, *image), np.float32)
        return x, rng.integers(CLASSES, size=len(x), dtype=np.int32), key

    return [batch() for _ in range(BATCHES)]


def _loss(logits: Any, labels: Any) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def flax_step(model: Any) -> Step:
    from flax import nnx

    optimizer = nnx.Optimizer(model, TRANSFORM, wrt=nnx.Param)

    @nnx.jit
    def step(model: Any, optimizer: Any, x: Any, labels: Any) -> Any:
        loss, gradients = nnx.value_and_grad(lambda model: _loss(model(x), labels))(model)
        optimizer.update(model, gradients)
        return loss

    return lambda x, labels, key: step(model, optimizer, x, labels)


def equinox_step(model: Any) -> Step:
    state = eqx.nn.State(model)
    model = eqx.nn.delete_init_state(model)
    carry = [model, state, TRANSFORM.init(eqx.filter(model, eqx.is_inexact_array))]

    @eqx.filter_jit
    def jitted(model: Any, state: Any, moments: Any, x: Any, labels: Any, key: Any) -> Any:
        def loss_of(model: Any) -> Any:
            mapped = jax.vmap(model, (0, None), (0, None), "batch")
            keys = None if key is None else jax.random.split(key, len(x))
            logits, new = mapped(x, state, key=keys)
            return _loss(logits, labels), new

        (loss, state), gradients = eqx.filter_value_and_grad(loss_of, has_aux=True)(model)
        updates, moments = TRANSFORM.update(gradients, moments)
        return loss, eqx.apply_updates(model, updates), state, moments

    def step(*batch: Any) -> Any:
        loss, *carry[:] = jitted(*carry, *batch)
        return loss

    return step


def our_step(library: str, theirs: Any) -> Step:
    model = at.lift_model(theirs)
    model = model if library == "flax" else model.vmap(axis_name="batch")
    optimizer = at.Optimizer(TRANSFORM, model)

    def step(x: Any, labels: Any, key: Any) -> Any:
        with at.Tape() as tape:
            logits = model(x) if library == "flax" else model(x, key=key)
            losses = at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
            loss = at.mean(losses)
        optimizer.apply(tape.gradient(loss, model))
        return loss

    return step


def make_step(library: str, engine: str, model: Any) -> Step:
    if engine == "library":
        return flax_step(model) if library == "flax" else equinox_step(model)
    step = our_step(library, model)
    return at.function(step) if engine == "at.function" else step


def _timed(step: Step, data: Iterator[tuple], count: int) -> tuple[list[float], list[float]]:
    """The seconds and the loss of each step."""
    seconds, losses = [], []
    for batch in itertools.islice(data, count):
        start = time.perf_counter()
        losses.append(step(*batch).item())
        seconds.append(time.perf_counter() - start)
    return seconds, losses


def measured(library: str, name: str, steps: int, rounds: int) -> dict[str, tuple[float, ...]]:
    """For each engine, the seconds of the first step, of the whole run and of a steady step.

    A run starts from a model that is made, and with nothing traced or compiled.
    """
    models, runs, expected = {engine: new_model(library, name) for engine in ENGINES}, {}, None
    for engine, model in models.items():
        jax.clear_caches()
        data, start = itertools.cycle(batches(library, name)), time.perf_counter()
        step = make_step(library, engine, model)
        setup = time.perf_counter() - start
        seconds, losses = _timed(step, data, steps)
        expected = expected or losses[:BATCHES]
        np.testing.assert_allclose(losses[:BATCHES], expected, rtol=2e-3, err_msg=engine)
        runs[engine] = step, data, setup + seconds[0], setup + sum(seconds)
    steady: dict[str, list[float]] = {engine: [] for engine in ENGINES}
    for _, (engine, (step, data, *_)) in itertools.product(range(rounds), runs.items()):
        steady[engine] += _timed(step, data, 4)[0][1:]
    return {engine: (*run[2:], statistics.median(steady[engine])) for engine, run in runs.items()}


def table(options: argparse.Namespace) -> Iterator[str]:
    columns = "Step (ms)", "Ratio", "First step (s)", f"{options.steps} steps (s)", "Ratio"
    yield row("Model", "Engine", *columns)
    yield row("---", "---", *["---:"] * len(columns))
    for library, name in itertools.product(options.libraries, options.models):
        results = measured(library, name, options.steps, options.rounds)
        _, their_run, their_step = results["library"]
        for engine, (first, whole, step) in results.items():
            cells = step * 1e3, step / their_step, first, whole, whole / their_run
            yield row(f"{library} {name}", engine, *(f"{cell:.2f}" for cell in cells))


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.lifted_models", description=__doc__)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", type=positive, default=50, help="of a whole run")
    parser.add_argument("--rounds", type=positive, default=12, help="of interleaved steady steps")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
