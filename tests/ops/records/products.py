import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, uniform


def pairs(*shapes, **kwargs):
    """A real sample for each pair of shapes, and a complex one for the first."""
    draws = [(uniform, pair) for pair in shapes] + [(complex_uniform, shapes[0])]
    return [Sample(draw(*x), draw(*y, seed=1), **kwargs) for draw, (x, y) in draws]


def summation(subscripts, *shapes, draw=uniform):
    return Sample(subscripts, *(draw(*shape, seed=i) for i, shape in enumerate(shapes)))


MATRIX, STACK, EMPTY = uniform(2, 3), uniform(2, 3, 2), uniform(0, 3)
DIAGONALS = [Sample(MATRIX, 1), Sample(STACK, -1, -2, 0), Sample(MATRIX, 5), Sample(EMPTY)]
TRIANGLES = [Sample(MATRIX), Sample(STACK, k=-1), Sample(uniform(3), 1), Sample(EMPTY)]

RECORDS = [
    Record(
        "einsum",
        "Contract",
        np.einsum,
        [
            summation("kj,ji", (2, 3), (3, 2)),
            summation("...ij,...j->i...", (2, 1, 2, 3), (2, 1)),
            summation("iji,k,->j", (2, 3, 2), (3,), ()),
            summation("ab,bc,cd,da", (2, 3), (3, 2), (2, 1), (1, 2)),
            summation("ij,j->j", (0, 3), (3,)),
            summation("ij,ij->j", (2, 3), (2, 3), draw=complex_uniform),
            Sample(MATRIX, [0, ...], uniform(2), [0], [...]),
        ],
    ),
    Record(
        "dot", "", np.dot, pairs(((2, 3), (3,)), ((), (3,)), ((2, 3), (2, 3, 2)), ((0, 3), (3,)))
    ),
    Record("vdot", "", np.vdot, pairs(((2, 3), (3, 2)), ((), ()), ((0, 3), (0,)))),
    Record("inner", "", np.inner, pairs(((2, 3), (2, 3)), ((), (3,)), ((0, 3), (3,)))),
    Record("outer", "", np.outer, pairs(((2,), (3,)), ((), (2, 3)), ((0, 3), (3,)))),
    Record(
        "tensordot",
        "Contract",
        np.tensordot,
        [
            Sample(STACK, MATRIX, axes=([-2, 0], [1, 0])),
            Sample(MATRIX, STACK),
            Sample(uniform(), EMPTY, axes=0),
        ],
    ),
    Record("vecdot", "", np.vecdot, pairs(((2, 3), (2, 1)), ((0, 3), (0, 3)), axis=-2)),
    Record(
        "matvec",
        "",
        lambda x, y: (x @ y[..., None])[..., 0],
        pairs(((2, 3), (2, 3)), ((0, 3), (3,))),
    ),
    Record(
        "vecmat",
        "",
        lambda x, y: (x.conj()[..., None, :] @ y)[..., 0, :],
        pairs(((3,), (2, 3, 2)), ((0,), (0, 3))),
    ),
    Record("kron", "", np.kron, pairs(((2, 3), (2,)), ((), (3,)), ((0, 3), (2, 3)))),
    Record(
        "cross",
        "",
        np.cross,
        [
            *pairs(((2, 3), (3,))),
            Sample(uniform(3, 2), uniform(3, 1), axis=-2),
            Sample(EMPTY, uniform(3)),
        ],
    ),
    Record("diagonal", "Diagonal EmbedDiagonal", np.diagonal, DIAGONALS),
    Record("trace", "", np.trace, [*DIAGONALS, Sample(complex_uniform(2, 3))]),
    Record("diag", "", np.diag, [Sample(uniform(3), -1), Sample(MATRIX, k=1), Sample(uniform(0))]),
    Record("diagflat", "", np.diagflat, [Sample(MATRIX, 1), Sample(uniform()), Sample(EMPTY)]),
    Record("tril", "Triangle", np.tril, TRIANGLES),
    Record("triu", "Triangle", np.triu, [*TRIANGLES, Sample(complex_uniform(2, 3))]),
]
