"""Linear algebra: the array API standard's extension, and more from NumPy and SciPy."""

from autotape.ops.exports import admit_mutables as _admit_mutables
from autotape.ops.linalg.cholesky import (
    cho_factor as cho_factor,
    cho_solve as cho_solve,
    cholesky as cholesky,
)
from autotape.ops.linalg.determinants import det as det, slogdet as slogdet
from autotape.ops.linalg.eigen import (
    eig as eig,
    eigh as eigh,
    eigvals as eigvals,
    eigvalsh as eigvalsh,
)
from autotape.ops.linalg.least_squares import (
    lstsq as lstsq,
    matrix_rank as matrix_rank,
    pinv as pinv,
)
from autotape.ops.linalg.matmul import matmul as matmul
from autotape.ops.linalg.norms import (
    cond as cond,
    matrix_norm as matrix_norm,
    norm as norm,
    vector_norm as vector_norm,
)
from autotape.ops.linalg.powers import (
    expm as expm,
    matrix_power as matrix_power,
    multi_dot as multi_dot,
)
from autotape.ops.linalg.products import (
    cross as cross,
    diagonal as diagonal,
    outer as outer,
    trace as trace,
)
from autotape.ops.linalg.qr import qr as qr
from autotape.ops.linalg.solvers import (
    inv as inv,
    solve as solve,
    solve_triangular as solve_triangular,
    tensorinv as tensorinv,
    tensorsolve as tensorsolve,
)
from autotape.ops.linalg.svd import svd as svd, svdvals as svdvals
from autotape.ops.linalg.tensor_products import tensordot as tensordot, vecdot as vecdot
from autotape.ops.shaping.shapes import matrix_transpose as matrix_transpose

_admit_mutables(globals())
