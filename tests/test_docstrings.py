"""Runs the `>>>` examples of the public names, with `at` and `np` in scope."""

import doctest
import inspect
import re

import numpy as np
import pytest

import autotape as at
from tests.test_public_names import public_objects

COMMON_OPS = """
abs add all allclose any arange argmax argmin argsort array asarray astype broadcast_to clip concat
cos cumsum diag diff divide dot einsum exp expand_dims expm1 eye flip floor full isfinite isnan
linspace log log1p logaddexp matmul max maximum mean median meshgrid min minimum moveaxis multiply
ones ones_like outer pad power prod ravel repeat reshape roll round rsqrt segment_sum sign sin sort
split sqrt square squeeze stack std stop_gradient subtract sum swapaxes take take_along_axis tanh
tensordot tile top_k trace transpose tril triu var where zeros zeros_like fft.fft linalg.cholesky
linalg.det linalg.eigh linalg.inv linalg.norm linalg.solve linalg.svd nn.avg_pool nn.conv
nn.dot_product_attention nn.dropout nn.fused_batch_norm nn.gelu nn.layer_norm nn.leaky_relu
nn.log_softmax nn.logsumexp nn.max_pool nn.one_hot nn.relu nn.rms_norm nn.sigmoid
nn.sigmoid_cross_entropy_with_logits nn.silu nn.softmax nn.softmax_cross_entropy_with_logits
nn.softplus nn.sparse_softmax_cross_entropy_with_logits random.default_rng
""".split()
PUBLIC = {name: x for name, x in public_objects() if callable(x) or isinstance(x, property)}
# One name for each docstring, since aliases and methods share those of their functions.
EXAMPLES = {doc: name for name, x in PUBLIC.items() if ">>>" in (doc := inspect.getdoc(x) or "")}


def needs_a_full_docstring(name, value):
    if inspect.isclass(value):
        return not name.startswith("at.errors.")
    module = getattr(inspect.unwrap(value), "__globals__", {}).get("__name__", "")  # Its file's
    in_transforms = module.startswith(("autotape.transforms", "autotape.models"))
    return name[3:] in [*COMMON_OPS, "lift"] or (in_transforms and name.count(".") == 1)


def parameters(value):
    if inspect.isclass(value):
        constructor = value.__init__
        return parameters(constructor)[1:] if hasattr(constructor, "__code__") else []
    return list(inspect.signature(value).parameters)


def described_parameters(doc):
    """An entry under `Args:` may describe several, as in `x, y: Broadcast together.`"""
    section = doc.partition("\nArgs:\n")[2].partition("\n\n")[0]
    return re.findall(r"\w+", " ".join(re.findall(r"^    ([\w*, ]+):", section, re.MULTILINE)))


@pytest.mark.parametrize("doc", EXAMPLES, ids=EXAMPLES.get)
def test_example(doc):
    test = doctest.DocTestParser().get_doctest(doc, {"at": at, "np": np}, EXAMPLES[doc], None, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append).failed, "".join(report)


def test_classes_transforms_and_common_ops_have_arguments_and_an_example():
    assert len(set(COMMON_OPS)) >= 100 and {f"at.{name}" for name in COMMON_OPS} <= PUBLIC.keys()
    docs = {
        name: inspect.getdoc(x) for name, x in PUBLIC.items() if needs_a_full_docstring(name, x)
    }
    assert [name for name, doc in docs.items() if doc not in EXAMPLES] == []
    described = {name: sorted(described_parameters(doc)) for name, doc in docs.items()}
    assert described == {name: sorted(parameters(PUBLIC[name])) for name in docs}
