"""Top-level names."""

from autotape.ops.diagonals import (
    diag as diag,
    diagflat as diagflat,
    diagonal as diagonal,
    trace as trace,
    tril as tril,
    triu as triu,
)
from autotape.ops.einsum import einsum as einsum
from autotape.ops.products import (
    cross as cross,
    dot as dot,
    inner as inner,
    kron as kron,
    matvec as matvec,
    outer as outer,
    tensordot as tensordot,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
