import numpy as np
import scipy.linalg

import autotape as at
from tests.ops.record import Record, Sample as S, complex_uniform, uniform

A, Z = uniform(3, 3) / 2 + np.diag([3, 5, 7]), complex_uniform(2, 2) / 2 + np.diag([3, 5])
STACK, WIDE, TALL, B = (
    uniform(2, 2, 2) + 5 * np.eye(2),
    uniform(2, 3),
    complex_uniform(3, 2),
    uniform(3),
)
NO_MATRICES = S(uniform(0, 2, 2))
SQUARE = [S(A), S(Z), S(STACK), NO_MATRICES]
ANY = [S(WIDE), S(TALL), S(STACK), NO_MATRICES]
SYSTEMS = [S(A, B), S(Z, WIDE)]


def record(name, ops, samples, reference=None, **options):
    reference = reference or getattr(np.linalg, name, None) or getattr(scipy.linalg, name)
    return Record(f"linalg.{name}", ops, reference, samples, **options)


def invariant(name, ops, samples, function, **options):
    """For results that are unique only up to phase or order."""
    return record(
        name,
        ops,
        samples,
        lambda *a: function(np, *a),
        function=lambda *a: function(at, *a),
        **options,
    )


def hermitian(x):
    return (x + x.mT.conj()) / 2


def eigh(xp, x):
    values, vectors = xp.linalg.eigh(hermitian(x) if xp is np else x)
    return values, vectors * xp.conj(vectors[..., :1, :])


def eig(xp, x):
    values, vectors = xp.linalg.eig(x)
    return (vectors * (values + 0j)[..., None, :]) @ xp.conj(vectors).mT


def svd(xp, x):
    u, values, vh = xp.linalg.svd(x)
    return values, u[..., :1] * vh[..., :1, :], xp.abs(u), xp.abs(vh)


def cholesky(x, upper=False):
    return np.linalg.cholesky(hermitian(x), upper=upper)


def cho_factor(xp, x):
    return xp.triu((scipy if xp is np else at).linalg.cho_factor(x)[0])


RECORDS = [
    record("solve", "Solve LuFactor", [*SYSTEMS, S(STACK, WIDE), S(A, uniform(3, 0))]),
    record("inv", "Inv", SQUARE),
    record(
        "solve_triangular",
        "SolveTriangular",
        [S(A, B), S(Z, WIDE, "C", True), S(A, B, 1, False, True)],
    ),
    record("tensorsolve", "", [S(A.reshape(3, 1, 3), B)]),
    record("tensorinv", "", [S(A.reshape(3, 1, 3))]),
    record("cholesky", "Cholesky", [S(A), S(Z, upper=True), S(STACK), NO_MATRICES], cholesky),
    invariant("cho_factor", "", [S(A)], cho_factor),
    record("cho_solve", "", [S((A, True), B), S((Z, False), WIDE)]),
    record("det", "Det Cofactors", [*SQUARE, S(uniform(0, 0))]),
    record("slogdet", "Slogdet", SQUARE),
    invariant(
        "eigh",
        "Eigh MustVanish Negligible Ties Stir TieProbe EvenTangents LargestInColumn",
        SQUARE,
        eigh,
    ),
    record("eigvalsh", "", [S(A, "U"), S(Z, "L"), NO_MATRICES]),
    invariant("eig", "Eig Defects Apart", SQUARE, eig, narrow_dtypes=("float32",)),
    invariant(
        "eigvals",
        "",
        [S(A), S(Z)],
        lambda xp, x: ((xp.linalg.eigvals(x) + 0j) ** 2).sum(),
        narrow_dtypes=("float32",),
    ),
    invariant("svd", "Svd Complement", ANY, svd),
    record("svdvals", "", ANY),
    record(
        "qr",
        "Qr DependentColumns",
        [S(WIDE), S(TALL), S(WIDE.T, "complete"), S(STACK, "r"), NO_MATRICES],
    ),
    record("pinv", "Pinv", [*ANY, S(A, rtol=0.55), S(A, hermitian=True), S(Z, hermitian=True)]),
    invariant("lstsq", "", [S(WIDE.T, B), S(TALL, A)], lambda xp, a, b: xp.linalg.lstsq(a, b)[:2]),
    record("matrix_rank", "", [S(WIDE), S(A, rtol=0.55), S(B)], differentiable=False),
    record(
        "vector_norm",
        "PNorm NormScale",
        [S(WIDE, axis=-1), S(TALL, ord=3), S(B, ord=-1.5), S(uniform()), S(uniform(0, 3))],
    ),
    record(
        "matrix_norm",
        "",
        [S(WIDE), S(TALL, ord="nuc"), S(STACK, ord=-2, keepdims=True), NO_MATRICES],
    ),
    record(
        "norm",
        "",
        [
            S(WIDE),
            S(STACK, 1, (-1, 0)),
            S(WIDE, -np.inf),
            S(B, 0),
            S(B, 1),
            S(uniform()),
            S(uniform(0)),
        ],
    ),
    record("cond", "", [S(A), S(Z, "fro")]),
    record("matrix_power", "", [S(A, -2), S(Z, 0), S(np.array([[0.0, 1], [0, 0]]), 3)]),
    record("multi_dot", "", [S([B, A, WIDE.T])]),
    record("expm", "Expm", [S(A - 7 * np.eye(3)), S(-STACK * 1j), NO_MATRICES]),
    record("cross", "", [S(WIDE, B)]),
    record("diagonal", "", [S(STACK, offset=1), NO_MATRICES]),
    record("trace", "", [S(STACK), NO_MATRICES]),
    record("outer", "", [S(B, uniform(2))]),
]
