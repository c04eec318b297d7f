"""A tiny random GPT-2, against finite differences of a float64 NumPy version."""

import json
import re

import matplotlib.image
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import log_softmax, softmax
from tokenizers import Tokenizer, models, pre_tokenizers

import autotape as at

WORDS, WIDTH = ["a", "b", "c", "d", "$^$"], 8
CONFIG = {"n_layer": 2, "n_head": 2, "n_positions": 6, "layer_norm_epsilon": 1e-5}
TOKENS = np.array([3, 1, 3, 0, 2])


@pytest.fixture
def weights():
    shapes = {"wte.weight": (len(WORDS), WIDTH), "wpe.weight": (CONFIG["n_positions"], WIDTH)}
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    layers = {f"h.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    for name, shape in (layers | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}


@pytest.fixture
def model(load_example, weights):
    return load_example("gpt2_model").GPT2(CONFIG, weights)


@pytest.fixture
def run(load_example, weights, tmp_path, monkeypatch):
    """Runs the script in a folder that holds a checkpoint."""
    monkeypatch.chdir(tmp_path)
    stored = weights | {"h.0.attn.bias": np.tri(6)}
    save_file({f"transformer.{name}": x for name, x in stored.items()}, "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save("tokenizer.json")
    return lambda *arguments: load_example("gpt2_saliency").main(["--model", ".", *arguments])


def log_probabilities(w, embeddings):
    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def head(q, k, v):
        return softmax(np.where(np.tri(len(q)), q @ k.T / q.shape[1] ** 0.5, -np.inf), -1) @ v

    x = embeddings + w["wpe.weight"][: len(embeddings)]
    for h in ("h.0", "h.1"):
        parts = np.hsplit(dense(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), 6)
        x = x + dense(f"{h}.attn.c_proj", np.hstack([head(*parts[0::2]), head(*parts[1::2])]))
        u = dense(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        gelu = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + dense(f"{h}.mlp.c_proj", gelu)
    return log_softmax(norm("ln_f", x) @ w["wte.weight"].T, -1)


def slope(f, x, direction):
    return (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["untraced", "traced"])
def test_loss_and_every_weights_gradient(model, weights, wrap):
    def step(tokens):
        with at.Tape() as tape:
            loss = model.loss(tokens)
        return loss, tape.gradient(loss, model.weights)

    def expected(w):
        return -log_probabilities(w, w["wte.weight"][TOKENS[:-1]])[range(4), TOKENS[1:]].mean()

    loss, gradients = wrap(step)(TOKENS)
    assert loss.item() == pytest.approx(expected(weights), rel=1e-5)
    rng = np.random.default_rng(1)
    for name, value in weights.items():
        direction = rng.standard_normal(value.shape)
        numeric = slope(lambda x, name=name: expected(weights | {name: x}), value, direction)
        assert np.vdot(gradients[name].numpy(), direction) == pytest.approx(numeric, rel=1e-3), name


def test_saliency_scores_each_position(load_example, model, weights):
    predicted, probability, scores = load_example("gpt2_saliency").saliency(model, TOKENS.tolist())
    x = weights["wte.weight"][TOKENS]
    last = log_probabilities(weights, x)[-1]
    assert (predicted, probability) == (last.argmax(), pytest.approx(np.exp(last.max()), rel=1e-5))
    gradient = [
        slope(lambda x: log_probabilities(weights, x)[-1, predicted], x, unit.reshape(x.shape))
        for unit in np.eye(x.size)
    ]
    np.testing.assert_allclose(scores, np.linalg.norm(np.reshape(gradient, x.shape), axis=1), 1e-3)


def test_fine_tunes_and_saves_a_picture(run, tmp_path, capsys):
    (tmp_path / "text").write_text("a b c d a")
    run("a b c d $^$", "--fine-tune", "text", "--steps", "30", "--learning-rate", "0.03")
    losses = [float(x) for x in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 30 and losses[-1] < losses[0] / 10
    assert matplotlib.image.imread("gpt2_saliency.png").std() > 0


def test_text_is_not_read_as_a_formula(load_example):
    figure = load_example("gpt2_saliency").plot(["$^$", "\n"], np.ones(2), "$_$")
    figure.draw_without_rendering()  # Both would be invalid as formulas.
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["“$^$”", r"“\n”"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "has 0 tokens"),
        (["a " * 7], "takes 1 to 6"),
        (["a", "--fine-tune", "missing"], "cannot read missing"),
        (["a", "--fine-tune", "short"], "at least 2 tokens"),
        (["a", "--model", "empty"], "cannot load empty"),
    ],
)
def test_bad_arguments_are_explained(run, tmp_path, capsys, arguments, message):
    (tmp_path / "short").write_text("a")
    (tmp_path / "empty").mkdir()
    with pytest.raises(SystemExit):
        run(*arguments)
    assert message in capsys.readouterr().err


def test_another_architecture_is_refused(load_example, weights):
    with pytest.raises(ValueError, match="activation_function"):
        load_example("gpt2_model").GPT2(CONFIG | {"activation_function": "relu"}, weights)
