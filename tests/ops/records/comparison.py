import numpy as np

from tests.ops.record import Record, Sample

NUMBERS = np.array([[-1.0, 0.0, 2.0], [np.inf, np.nan, 2.0]])
PAIRS = [Sample(NUMBERS, np.array([0.0, 0.0, 2.0])), Sample(np.array(1.0), 1.0)]
SINGLES = [Sample(NUMBERS), Sample(np.zeros((0, 3)))]
BITS = [Sample(np.array([[5], [-2]]), np.array([3, 0, 6])), Sample(np.array(True), np.array(False))]


def logic(name, op, samples):
    return Record(name, op, getattr(np, name), samples, differentiable=False)


RECORDS = [
    logic("equal", "Equal", PAIRS),
    logic("not_equal", "NotEqual", PAIRS),
    logic("less", "Less", PAIRS),
    logic("less_equal", "LessEqual", PAIRS),
    logic("greater", "Greater", PAIRS),
    logic("greater_equal", "GreaterEqual", PAIRS),
    logic("logical_and", "LogicalAnd", PAIRS),
    logic("logical_or", "LogicalOr", PAIRS),
    logic("logical_xor", "LogicalXor", PAIRS),
    logic("logical_not", "LogicalNot", SINGLES),
    logic("bitwise_and", "BitwiseAnd", BITS),
    logic("bitwise_or", "BitwiseOr", BITS),
    logic("bitwise_xor", "BitwiseXor", BITS),
    logic("bitwise_invert", "BitwiseInvert", [Sample(np.array([5, -2])), Sample(np.array(True))]),
    logic("isnan", "IsNan", SINGLES),
    logic("isinf", "IsInf", SINGLES),
    logic("isfinite", "IsFinite", SINGLES),
    logic("signbit", "SignBit", [Sample(np.array([-0.0, 0.0, -2.0, np.inf]))]),
    logic("bitwise_left_shift", "LeftShift", BITS[:1]),
    logic("bitwise_right_shift", "RightShift", BITS[:1]),
    logic("bitwise_count", "BitwiseCount", [Sample(np.array([5, -2, 0]))]),
    logic("isposinf", "IsPosInf", SINGLES),
    logic("isneginf", "IsNegInf", [Sample(-NUMBERS)]),
    logic("isreal", "IsReal", [Sample(np.array([1j, 2])), *SINGLES]),
    logic("iscomplex", "IsComplex", [Sample(np.array([1j, 2])), *SINGLES]),
    logic("isclose", "IsClose", [*PAIRS, Sample(NUMBERS, NUMBERS + 0.1, 0.06, 0.0, True)]),
    logic("allclose", "", [*PAIRS, Sample(NUMBERS, NUMBERS + 1e-9, equal_nan=True)]),
    logic("array_equal", "", [*PAIRS, Sample(NUMBERS, NUMBERS), Sample(NUMBERS, NUMBERS, True)]),
]
