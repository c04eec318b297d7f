import numpy as np
from scipy import special

from tests.ops.record import Record, Sample, unary, uniform

EVERY_PIECE = np.array([[-3.5, -2.0, -0.4], [0.7, 2.5, 6.5]])


def activation(name, ops, reference, *more):
    samples = [Sample(EVERY_PIECE), Sample(uniform()), Sample(uniform(0, 3)), *more]
    return Record(f"nn.{name}", ops, reference, samples)


def with_parameter(name, ops, reference):
    return activation(name, ops, reference, Sample(EVERY_PIECE, uniform(3, low=0.5)))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu(x, approximate=True):
    if approximate:
        return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return x * special.ndtr(x)


def glu(x, axis=-1):
    values, gates = np.split(x, 2, axis)
    return values * special.expit(gates)


def sparse_plus(x):
    return np.where(x <= -1, 0, np.where(x >= 1, x, (x + 1) ** 2 / 4))


RECORDS = [
    unary("nn.relu", "Relu WherePositive", lambda x: np.maximum(x, 0), complex=False),
    unary("nn.sigmoid", "Sigmoid SigmoidSlope", lambda x: 1 / (1 + np.exp(-x))),
    activation("relu6", "Relu6", lambda x: np.clip(x, 0, 6)),
    activation("hard_tanh", "HardTanh", lambda x: np.clip(x, -1, 1)),
    activation("hard_sigmoid", "HardSigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    activation("hard_silu", "HardSilu", lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    activation("sparse_sigmoid", "SparseSigmoid", lambda x: np.clip(x / 2 + 0.5, 0, 1)),
    activation("sparse_plus", "SparsePlus", sparse_plus),
    activation("softplus", "Softplus", lambda x: np.logaddexp(x, 0)),
    activation("log_sigmoid", "LogSigmoid", special.log_expit),
    activation("silu", "Silu SiluSlope", lambda x: x * special.expit(x)),
    activation("mish", "Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    activation("soft_sign", "SoftSign", lambda x: x / (1 + np.abs(x))),
    activation("selu", "", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activation(
        "gelu",
        "ApproximateGelu ApproximateGeluSlope Gelu GeluSlope",
        gelu,
        Sample(EVERY_PIECE, approximate=False),
    ),
    with_parameter("leaky_relu", "LeakyRelu", lambda x, a=0.01: np.where(x > 0, x, a * x)),
    with_parameter("elu", "Elu EluSlope", elu),
    with_parameter("celu", "", lambda x, a=1.0: a * elu(x / a)),
    with_parameter(
        "squareplus",
        "Squareplus SquareplusSlope SquareplusInverseRoot",
        lambda x, b=4: (x + np.sqrt(x * x + b)) / 2,
    ),
    unary(
        "nn.log1mexp",
        "Log1mexp Log1mexpSlope",
        lambda x: np.log(1 - np.exp(-x)),
        low=0.3,
        complex=False,
    ),
    Record(
        "nn.glu",
        "",
        glu,
        [Sample(uniform(2, 4)), Sample(uniform(2, 3), axis=-2), Sample(uniform(0, 2))],
    ),
]
