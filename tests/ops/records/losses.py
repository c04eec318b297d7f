import numpy as np
from scipy import special

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, uniform

SHAPES = [((2, 3), (2, 3)), ((3,), (2, 3)), ((0, 3), (0, 3))]
VECTORS = [Sample(uniform(*a, low=0.2, high=0.9), uniform(*b)) for a, b in SHAPES]
REAL = [*VECTORS, Sample(uniform(low=0.2, high=0.9), uniform())]
COMPLEX = [*REAL, Sample(uniform(2, 3, seed=1), complex_uniform(2, 3))]


def loss(name, ops, reference, samples, keywords=("labels", "predictions", "delta")):
    def function(*args, **kwargs):
        return getattr(at.nn, name)(**dict(zip(keywords, args, strict=False)), **kwargs)

    return Record(f"nn.{name}", ops, reference, samples, function=function)


def cosine(a, b, axis=-1):
    return np.sum(a * b, axis) / (np.linalg.norm(a, axis=axis) * np.linalg.norm(b, axis=axis))


RECORDS = [
    loss(
        "sigmoid_cross_entropy_with_logits",
        "SigmoidCrossEntropyWithLogits SigmoidResidual",
        lambda z, x: -z * special.log_expit(x) - (1 - z) * special.log_expit(-x),
        REAL,
        ("labels", "logits"),
    ),
    loss("squared_error", "SquaredError", lambda a, b: np.abs(a - b) ** 2, COMPLEX),
    loss("absolute_error", "AbsoluteError", lambda a, b: np.abs(a - b), COMPLEX),
    loss(
        "huber_loss",
        "Huber",
        lambda a, b, delta=1.0: special.huber(delta, a - b),
        [*REAL, Sample(*REAL[0].args, np.array(0.6))],
    ),
    loss("hinge_loss", "IgnorableProduct", lambda a, b: np.maximum(1 - a * b, 0), REAL),
    loss(
        "kl_divergence",
        "",
        lambda p, log_q: special.rel_entr(p, np.exp(log_q)).sum(-1),
        VECTORS,
        ("labels", "log_predictions"),
    ),
    loss(
        "cosine_similarity",
        "Spoiler WithinUnit",
        cosine,
        [*VECTORS, Sample(*VECTORS[0].args, axis=-2)],
    ),
]
