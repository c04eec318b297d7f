"""Compares distilgpt2's loss and gradients with those of transformers on PyTorch.

It downloads the model, so pytest collects this file only when given its path.
"""

import numpy as np
import pytest
import torch
import transformers

import autotape as at

MODEL = "distilbert/distilgpt2"
TEXT = (
    "A tape records each operation as it runs. To find a gradient, it walks that record backwards, "
    "and applies the chain rule once for every entry that lies between the source and the target."
)
TOLERANCE = 5e-3


@pytest.fixture(scope="module")
def reference():
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    gradients = {name: p.grad.numpy() for name, p in model.transformer.named_parameters()}
    return tokens.tolist(), loss.item(), gradients


@pytest.mark.parametrize("mode", ["eager", "deferred", "traced", "tape around the call"])
def test_loss_and_gradients_agree(load_example, reference, mode):
    expected_tokens, expected_loss, expected = reference
    model, tokenizer = load_example("gpt2_model").load(MODEL)
    tokens = np.array([tokenizer.encode(TEXT).ids])
    assert tokens.tolist() == expected_tokens
    forward = at.function(model.loss) if mode == "tape around the call" else model.loss

    def step(tokens):
        with at.Tape() as tape:
            loss = forward(tokens)
        return loss, tape.gradient(loss, model.weights)

    with at.execution_mode("eager" if mode == "eager" else "deferred"):
        loss, gradients = (at.function(step) if mode == "traced" else step)(tokens)

    assert len(gradients) == 76 and gradients.keys() == expected.keys()
    assert all(g.dtype == np.float32 for g in gradients.values())
    errors = {
        name: np.linalg.norm(gradients[name].numpy() - g) / np.linalg.norm(g)
        for name, g in expected.items()
    }
    loss_error, worst = abs(loss.item() / expected_loss - 1), max(errors, key=errors.get)
    print(
        f"\n{mode}, {tokens.size} tokens: loss {loss.item():.6f}, error {loss_error:.1e};"
        f" gradients: median error {np.median([*errors.values()]):.1e},"
        f" worst {errors[worst]:.1e} ({worst})"
    )
    assert loss_error < TOLERANCE
    assert {name: error for name, error in errors.items() if not error < TOLERANCE} == {}
