"""GPT-2 in autotape ops, with the weights named as in Hugging Face's checkpoints."""

import json
import pathlib
from collections.abc import Mapping
from typing import Any

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import autotape as at

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
# Settings that change the arithmetic, with the only values that this model implements.
ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


class GPT2:
    """The language model, without dropout. Tokens have shape (..., length)."""

    def __init__(self, config: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        for key, value in ARCHITECTURE.items():
            if config.get(key, value) != value:
                raise ValueError(f"This model needs {key}={value!r}, but got {config[key]!r}.")
        self.config = config
        self.weights = {
            name.removeprefix("transformer."): at.Variable(at.asarray(array, at.float32), name=name)
            for name, array in arrays.items()
            # Checkpoints may also hold causal masks, and a copy of the embeddings.
            if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
        }

    def embed(self, tokens: Any) -> at.Tensor:
        """A vector for each token."""
        return self.weights["wte.weight"][tokens]

    def logits(self, embeddings: at.Tensor) -> at.Tensor:
        """At each position, a score for every token that could come next."""
        x = embeddings + self.weights["wpe.weight"][: embeddings.shape[-2]]
        for block in (f"h.{n}" for n in range(self.config["n_layer"])):
            x = x + self._attention(f"{block}.attn", self._norm(f"{block}.ln_1", x))
            x = x + self._mlp(f"{block}.mlp", self._norm(f"{block}.ln_2", x))
        return self._norm("ln_f", x) @ self.weights["wte.weight"].T

    def loss(self, tokens: Any) -> at.Tensor:
        """The mean cross-entropy of each token but the first, given those before it."""
        logits = self.logits(self.embed(tokens[..., :-1]))
        return at.mean(
            at.nn.sparse_softmax_cross_entropy_with_logits(labels=tokens[..., 1:], logits=logits)
        )

    def _attention(self, name: str, x: at.Tensor) -> at.Tensor:
        heads = self._dense(f"{name}.c_attn", x).reshape(
            *x.shape[:-1], 3, self.config["n_head"], -1
        )
        mixed = at.nn.dot_product_attention(*at.unstack(heads, axis=-3), is_causal=True)
        return self._dense(f"{name}.c_proj", mixed.reshape(x.shape))

    def _mlp(self, name: str, x: at.Tensor) -> at.Tensor:
        return self._dense(f"{name}.c_proj", at.nn.gelu(self._dense(f"{name}.c_fc", x)))

    def _dense(self, name: str, x: at.Tensor) -> at.Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _norm(self, name: str, x: at.Tensor) -> at.Tensor:
        scale, offset = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return at.nn.layer_norm(x, scale, offset, epsilon=self.config["layer_norm_epsilon"])


def load(source: str) -> tuple[GPT2, Tokenizer]:
    """Reads a checkpoint from a folder, or else from that repository on Hugging Face."""
    folder = pathlib.Path(source)
    if not folder.is_dir():
        folder = pathlib.Path(snapshot_download(source, allow_patterns=FILES))
    config, weights, tokenizer = (folder / name for name in FILES)
    model = GPT2(json.loads(config.read_bytes()), load_file(weights))
    return model, Tokenizer.from_str(tokenizer.read_text("utf-8"))
