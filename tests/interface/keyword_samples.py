"""A call of each mirrored function, and values for each of its keywords, as source text.

A value may be `given(value, **others)`, for a keyword that means something only beside others. A
value that the library refuses is a sample too, since to honour it is to refuse it.
"""
# ruff: noqa: E501

import numpy as np
import scipy.linalg
import scipy.sparse


class given:
    def __init__(self, value, **others):
        self.value, self.others = value, others


def names(seed):
    """What the samples' text can use."""
    rng = np.random.default_rng(seed)
    m, v, w = rng.uniform(0.2, 1.2, (3, 4)), *rng.uniform(0.2, 1.2, (2, 3))
    # Either triangle of `q` makes a positive definite matrix, and they differ.
    q, r = rng.uniform(0.2, 1.2, (2, 3, 3)) + np.diag([3, 5, 4])
    mask = np.arange(12).reshape(3, 4) % 5 > 0
    arrays = {
        "m": m, "v": v, "w": w, "q": q, "r": r, "mask": mask, "s": q + q.T, "k": np.array(0.7),
        "u": rng.uniform(0.2, 1.2, 4), "t": rng.uniform(0.2, 1.2, (3, 3, 3)),
        "gaps": np.where(mask, m, np.nan), "ties": np.array([2.0, np.nan, 1, 2, np.nan, 3]),
        "z": m + 1j * m[::-1], "line": np.array([0.1, 0.5, 0.9, 1.3]),
        "tck": (np.repeat([0.0, 1.3], 4), np.array([-1, 0.5, -2, 3, 0, 0, 0, 0]), 3),
    }  # fmt: skip
    return arrays | {
        "np": np, "sl": scipy.linalg, "csc": scipy.sparse.csc_array, "given": given,
        "call": lambda *args, **kwargs: (args, kwargs),
        "cubic": lambda x, k: x**3 + x - k, "slope": lambda x, k: 3 * x**2 + 1,
        "bowl": lambda x, k: np.sum((x - k) ** 2), "decay": lambda t, y, k: -k * y,
    }  # fmt: skip


# For every function that has the keyword and no values of its own. `out` needs none.
SHARED = {
    "axis": "0, -1", "keepdims": "True", "dtype": "np.float32, complex", "where": "mask",
    "initial": "0.9", "order": "'F'", "device": "'cpu', 'elsewhere'", "like": "v",
    "subok": "True", "copy": "True, False", "casting": "given('no', dtype='f4'), given('unsafe', dtype=int), given('same_kind', dtype=int)",
    "overwrite_input": "True", "overwrite_a": "True", "overwrite_b": "True", "check_finite": "False",
    "lower": "True, False", "k": "1, -1", "offset": "1", "axis1": "given(1, axis2=0)", "axis2": "given(0, axis1=1)",
    "ddof": "1", "equal_nan": "True, False", "assume_unique": "True", "endpoint": "False", "num": "4",
    "density": "True", "hermitian": "True", "max_work": "1", "norm": "'ortho', 'forward'", "writeable": "True, False",
    "full_matrices": "False", "compute_uv": "False", "format": "'coo', 'csc'",
    "args": "(k + 0.1,)", "xtol": "1e-3", "rtol": "1e-3", "tol": "1e-3", "maxiter": "60", "full_output": "True",
    "disp": "False", "callback": "lambda *_: None", "options": "{}",
}  # fmt: skip
_SORT = "kind='stable'; order='field'; stable=True; descending=True, False"
_SPREAD = "mean=0.5; correction=1"
_QUANTILE = (
    "method='lower', 'hazen', 'closest_observation'; weights=given(m, method='inverted_cdf'), m"
)
_EIGH = "b=r; eigvals_only=True; type=given(2, b=r), given(3, b=r); subset_by_index=[1, 2]; subset_by_value=[4, 9]; driver='ev'"
_TRIDIAGONAL = "eigvals_only=True; select=given('i', select_range=[0, 1]); select_range=given([0, 9], select='v'); tol=1e-14; lapack_driver='stev'"
_FFT = "norm='ortho'; overwrite_x=True; workers=2; plan=None, 1"
_IMAGE = "output=np.float32, m * 2; order=1; mode='wrap', 'wrong'; cval=given(k, mode='constant'); origin=1"


def _in(module, functions):
    return " ".join(f"scipy.{module}.{name}" for name in functions.split())


# Names: "the arguments | keyword=values; keyword=values"
CALLS = {
    # Reductions and statistics
    "all any": "m * mask",
    "amax amin argmax argmin max min mean median prod ptp sum cumprod cumsum count_nonzero": "m",
    "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nansum": "gaps",
    "std var": f"m | {_SPREAD}",
    "nanstd nanvar": f"gaps | {_SPREAD}",
    "percentile quantile": f"m, 0.4 | {_QUANTILE}",
    "nanpercentile nanquantile": f"gaps, 0.4 | {_QUANTILE}",
    "cumulative_prod cumulative_sum": "v | include_initial=True",
    "average": "m | weights=m, given(v, axis=0); returned=True",
    "cov corrcoef": "m | y=u; rowvar=False; bias=True; ddof=0; fweights=[1, 2, 3, 1]; aweights=u",
    "bincount": "np.array([0, 2, 0]), weights=v | weights=w; minlength=5",
    "digitize": "line, line[1:] | right=True",
    "histogram histogram_bin_edges": "m | bins=3, line, 'sturges'; range=(0, 1); weights=m",
    "histogram2d": "v, w | bins=2, line, [2, 3]; range=[(0, 1), (0, 2)]; weights=v",
    "histogramdd": "m[:, :2] | bins=2, [line, 3]; range=[(0, 1), None]; weights=v",
    # Sorting and sets
    "sort": f"np.stack([ties, ties[::-1]]) | {_SORT}",
    "argsort": f"gaps | {_SORT}",
    "partition argpartition": "gaps[:, :3], 1 | kind='introselect'; order='field'; descending=True",
    "top_k": "gaps, 2 | axis=0, None; mode='smallest'; sorted=True",
    "searchsorted": "line, line | side='right'; sorter=np.array([3, 2, 1, 0])",
    "unique": "ties | return_index=True; return_inverse=True; return_counts=True; axis=0; sorted=True",
    "unique_all unique_counts unique_inverse unique_values sort_complex": "line",
    "intersect1d setdiff1d setxor1d union1d": "v, np.append(w, v[0]) | return_indices=True",
    "isin": "v, v[1:] | invert=True; kind='sort'",
    "lexsort": "m",
    # Elements
    "allclose isclose": "gaps, gaps + 0.01 | rtol=given(0.1, equal_nan=True); atol=given(0.1, equal_nan=True)",
    "array_equal array_equiv": "gaps, gaps",
    "angle imag real iscomplex isreal iscomplexobj isrealobj": "z | deg=True",
    "around round": "m | decimals=1",
    "clip": "m | a_min=given(0.5, a_max=None); a_max=given(v[:, None], a_min=0.3); min=0.5; max=0.9; dtype=np.float32",
    "fix i0 sinc isneginf isposinf": "m",
    "nan_to_num": "np.array([np.nan, np.inf, -np.inf, 1]) | nan=2; posinf=3; neginf=4",
    "real_if_close": "v + 1e-6j | tol=1e-3",
    "where": "mask, m, 0.5 | x=2 * m; y=u",
    "select": "[v > 0.9, v < 0.4], [v, w] | default=3",
    "choose": "np.array([0, 1, 1]), [v, w] | mode='wrap', 'clip'",
    "unwrap": "9 * m | discont=5; period=2",
    "interp": "3 * v - 1, line, u | left=5; right=6; period=1",
    "diff": "m | n=2; prepend=0; append=k",
    "ediff1d": "v | to_end=w; to_begin=1",
    "gradient": "m | edge_order=2",
    "trapezoid scipy.integrate.trapezoid": "m | x=u; dx=0.5",
    "convolve correlate": "u, v | mode='same', 'valid', 'full'",
    # Making arrays
    "array asarray asanyarray asarray_chkfinite ascontiguousarray asfortranarray copy": "m | ndmin=3; ndmax=2, 1; copy=True, False, given(False, dtype='f4')",
    "require": "m | requirements='F', 'C', ['O', 'W']",
    "astype": "m, np.float32 | copy=False",
    "from_dlpack": "np.arange(3)",
    "zeros ones empty": "(2, 3)",
    "zeros_like ones_like empty_like": "m | shape=(2, 2)",
    "full": "(2, 3), k",
    "full_like": "m, k | shape=(2, 2)",
    "eye": "3 | M=2",
    "identity": "3",
    "arange": "k, 3 | stop=4; step=0.5",
    "linspace logspace geomspace": "v, w, num=3 | retstep=True; base=2, k; dtype=np.float32, complex, int",
    "meshgrid": "v, u | sparse=True; indexing='ij'",
    "fromfunction": "lambda i, j: i + 2 * j, (2, 3)",
    "fromiter": "[k, 2 * k, 3.0], float | count=2, 5",
    "vander": "v | N=2; increasing=True",
    "diag diagflat": "v",
    "tril triu diagonal trace linalg.diagonal linalg.trace": "m",
    "tril_indices triu_indices": "3 | m=4",
    "tril_indices_from triu_indices_from diag_indices_from": "q",
    # Shapes
    "atleast_1d atleast_2d atleast_3d flip fliplr flipud matrix_transpose linalg.matrix_transpose unstack ravel": "m",
    "ndim shape size isfortran isscalar iterable common_type result_type min_scalar_type": "m",
    "may_share_memory shares_memory": "v, w",
    "can_cast": "v, np.float32 | casting='same_kind'",
    "isdtype": "v.dtype, 'real floating'",
    "broadcast_shapes": "(2, 1), (3,)",
    "broadcast_arrays": "m, u",
    "broadcast_to": "v, (2, 3)",
    "reshape": "m, (4, 3)",
    "resize": "m, (2, 5)",
    "squeeze": "m[None, ..., None]",
    "expand_dims": "m, 1",
    "transpose": "t | axes=(1, 0, 2)",
    "moveaxis swapaxes": "t, 0, 2",
    "rollaxis": "t, 2 | start=1",
    "rot90": "t | k=2, 3; axes=(2, 1)",
    "roll repeat tile": "m, 2",
    "split array_split hsplit vsplit dsplit": "t, [1]",
    "concatenate stack hstack vstack row_stack dstack column_stack block": "[q, r]",
    "append": "q, r",
    "delete": "m, 1",
    "insert": "m, 1, k",
    "trim_zeros": "np.pad(m, 1) | trim='f'",
    "pad": "m, 2 | mode='edge', 'wrap', 'symmetric', 'maximum', 'minimum', 'mean', 'median', 'linear_ramp'; constant_values=2, (1, 2); "
    "reflect_type=given('odd', mode='reflect'); stat_length=given(2, mode='mean'); end_values=given(3, mode='linear_ramp')",
    "lib.stride_tricks.as_strided": "m | shape=(2, 2); strides=(8, 16); check_bounds=given(True, shape=(2, 2)), given(True, shape=(9, 9))",
    "lib.stride_tricks.sliding_window_view": "m, (2, 2) | axis=(1, 0)",
    # Indexing
    "argwhere nonzero flatnonzero": "m * mask",
    "take": "m, np.array([0, 2, -1]) | mode='wrap', 'clip'",
    "take_along_axis": "m, mask * 1, axis=1",
    "compress": "[True, False, True], m",
    "extract": "mask, m",
    "ix_": "np.arange(2), np.arange(3)",
    "copyto": "m, u | casting='no'",
    "put": "m, [1, -2], v[:2] | mode='wrap', 'clip'",
    "place putmask": "m, mask, v",
    "put_along_axis": "m, mask[:, :1] * 1, k, 1",
    "fill_diagonal": "np.tile(m[:, :2], (2, 1)), k | wrap=True",
    # Functions of functions
    "apply_along_axis": "np.cumsum, 0, m",
    "apply_over_axes": "np.sum, t, [0, 2]",
    "piecewise": "m, [mask], [np.sin, 2]",
    # Products and linear algebra
    "dot inner vdot kron linalg.matmul linalg.solve linalg.vecdot": "q, r",
    "outer linalg.outer": "v, u",
    "cross linalg.cross": "q, r | axisa=0; axisb=0; axisc=0",
    "tensordot linalg.tensordot": "q, r | axes=1, ([0], [1])",
    "einsum": "'ij,jk', q, m | optimize=True, 'greedy'; dtype=complex, given('f4', casting='same_kind'), 'f4'; order='F'; casting=given('no', dtype=complex)",
    "linalg.multi_dot": "[q, r, m]",
    "linalg.cholesky linalg.det linalg.eig linalg.eigvals linalg.inv linalg.slogdet linalg.svdvals": "q | upper=True",
    "linalg.eigh linalg.eigvalsh": "q | UPLO='U'",
    "linalg.cond": "q | p=1, 'fro', -2",
    "linalg.lstsq": "m.T, u | rcond=0.5",
    "linalg.matrix_power": "q, -2",
    "linalg.matrix_rank": "q | tol=4; rtol=0.7; hermitian=given(True, tol=4)",
    "linalg.pinv": "q | rcond=0.7; rtol=0.7",
    "linalg.norm linalg.matrix_norm linalg.vector_norm scipy.linalg.norm": "m | ord=1, np.inf, -2",
    "linalg.qr": "m.T | mode='complete', 'r', 'raw'",
    "linalg.svd": "q",
    "linalg.tensorinv": "np.kron(q, r).reshape(3, 3, 9) | ind=2, 1",
    "linalg.tensorsolve": "np.kron(q, r).reshape(3, 3, 3, 3), r | axes=(0, 2)",
    # Fourier transforms and polynomials
    "fft.fft fft.ifft fft.hfft fft.irfft": "z | n=3, 6",
    "fft.rfft fft.ihfft": "m | n=3, 6",
    "fft.fft2 fft.ifft2 fft.irfft2 fft.fftn fft.ifftn fft.irfftn": "z | s=given((2, 5), axes=(0, 1)); axes=(1, 0)",
    "fft.rfft2 fft.rfftn fft.fftshift fft.ifftshift": "m | s=given((2, 5), axes=(0, 1)); axes=(0,)",
    "fft.fftfreq fft.rfftfreq": "4, d=k | d=2 * k",
    "poly": "v",
    "roots": "np.array([1, 9, 1]) * v",
    "polyadd polysub polymul polyval": "u, v",
    "polydiv": "u, v[:2]",
    "polyder polyint": "u | m=2; k=k",
    "polyfit": "line, u, 1 | rcond=0.5; full=True; w=u; cov=True, 'unscaled'",
    "polynomial.polynomial.polyval polynomial.chebyshev.chebval polynomial.legendre.legval "
    "polynomial.laguerre.lagval polynomial.hermite.hermval polynomial.hermite_e.hermeval": "v, q | tensor=False",
    # Universal functions share one implementation, so these stand for all.
    "add maximum": "m, u | where=given(mask, out=m * 2); signature='ff->f', (None, None, complex)",
    "sin": "m | where=given(mask, out=m * 2); signature='f->f'",
    "matmul": "q, r | axes=[(1, 0), (0, 1), (0, 1)]; axis=0; signature='ff->f'",
    "vecdot": "q, r | axes=[0, 1]; signature='ff->f'",
    "add.reduce maximum.reduce hypot.reduce": "m | axis=1, None; dtype=np.float32; where=given(mask, initial=0.5)",
    "add.accumulate subtract.accumulate": "m",
    "add.reduceat": "m, [0, 2]",
    "add.outer": "v, u | dtype=np.float32",
    # Draws
    "random.Generator.normal random.Generator.laplace random.Generator.logistic random.Generator.gumbel": "loc=v | loc=w; scale=w, -w; size=(2, 3), 2, (3, 1)",
    "random.Generator.uniform": "low=v - 1 | low=w - 1; high=w + 1; size=(2, 3), (3, 1)",
    "random.Generator.exponential": "scale=v | scale=w, -w; size=(2, 3)",
    "random.Generator.lognormal": "mean=v | mean=w; sigma=w, -w; size=(2, 3)",
    "random.Generator.permutation random.Generator.shuffle": "m",
    "random.Generator.choice": "q | size=2; replace=given(False, size=3); p=[0.1, 0.1, 0.8]; shuffle=given(False, size=3, replace=False)",
    # SciPy's dense algebra
    "scipy.linalg.det scipy.linalg.cholesky scipy.linalg.cho_factor scipy.linalg.lu_factor scipy.linalg.svdvals scipy.linalg.expm": "q",
    "scipy.linalg.logm scipy.linalg.sqrtm": "q | disp=False; blocksize=2",
    "scipy.linalg.inv": "q | assume_a='pos', 'sym', 'upper triangular'; lower=given(True, assume_a='sym')",
    "scipy.linalg.solve": "q, v | assume_a='pos', 'her', 'diagonal', 'tridiagonal'; lower=given(True, assume_a='sym'); transposed=True",
    "scipy.linalg.solve_triangular": "q, v | trans=1, 'C'; unit_diagonal=True",
    "scipy.linalg.solveh_banded": "m[:2] + [[0], [4]], u | overwrite_ab=True; lower=True",
    "scipy.linalg.solve_banded": "(1, 1), q[::-1], v | overwrite_ab=True",
    "scipy.linalg.cho_solve": "(q, True), v",
    "scipy.linalg.lu_solve": "sl.lu_factor(q[::-1]), v | trans=1, 2",
    "scipy.linalg.lstsq": "m.T, u | cond=0.5; lapack_driver='gelsy', 'gelss'",
    "scipy.linalg.pinv": "q | atol=4; rtol=0.7; return_rank=True",
    "scipy.linalg.eig scipy.linalg.eigvals": "q | b=r; left=True; right=False; homogeneous_eigvals=True",
    "scipy.linalg.eigh scipy.linalg.eigvalsh": f"q | {_EIGH}",
    "scipy.linalg.eigh_tridiagonal scipy.linalg.eigvalsh_tridiagonal": f"u, v | {_TRIDIAGONAL}",
    "scipy.linalg.lu": "m | permute_l=True; p_indices=True",
    "scipy.linalg.polar": "m | side='left'",
    "scipy.linalg.qr": "m.T | lwork=99; mode='r', 'economic', 'raw'; pivoting=True",
    "scipy.linalg.qr_multiply": "q, r | mode='left'; pivoting=True; conjugate=True; overwrite_c=True",
    "scipy.linalg.svd": "m | lapack_driver='gesvd'",
    "scipy.linalg.expm_frechet": "q / 9, r | method='blockEnlarge'; compute_expm=False",
    "scipy.linalg.solve_continuous_lyapunov scipy.linalg.solve_discrete_lyapunov": "q, r | method='bilinear'",
    "scipy.linalg.solve_sylvester": "q, r, s",
    "scipy.linalg.block_diag scipy.linalg.circulant scipy.linalg.companion scipy.linalg.fiedler "
    "scipy.linalg.fiedler_companion scipy.linalg.hankel scipy.linalg.toeplitz": "u | r=v",
    "scipy.linalg.convolution_matrix": "v, 4 | mode='same', 'valid'",
    "scipy.linalg.leslie": "u, v",
    # Signals and special functions
    "scipy.signal.convolve scipy.signal.correlate": "m, q[:2] | mode='same', 'valid'; method='direct', 'fft'",
    "scipy.signal.fftconvolve scipy.signal.oaconvolve": "m, q | mode='same', 'valid'; axes=1",
    "scipy.signal.convolve2d scipy.signal.correlate2d": "m, q[:2] | mode='same', 'valid'; boundary='wrap', 'symm'; fillvalue=2",
    "scipy.special.softmax scipy.special.log_softmax scipy.special.logsumexp": "m | b=u; return_sign=given(True, b=-u)",
    "scipy.special.polygamma": "1, v",
    "scipy.special.zeta": "v + 1 | q=w",
    "scipy.special.multigammaln": "v + 1, 2",
    "scipy.special.spherical_in scipy.special.spherical_jn scipy.special.spherical_kn scipy.special.spherical_yn": "1, v | derivative=True",
    "scipy.stats.norm.logpdf scipy.stats.logistic.cdf": "v | loc=w; scale=w",
    "scipy.stats.poisson.logpmf": "np.array([1, 2, 3]), v | loc=1",
    "scipy.stats.multivariate_normal.logpdf": "v, mean=w | mean=2 * w; cov=q, v; allow_singular=given(True, cov=np.diag([1.0, 2, 0]), mean=v)",
    "scipy.stats.multivariate_normal.entropy": "cov=q | mean=w; cov=r",
    "scipy.stats.multinomial.logpmf": "np.array([1, 2, 3]), 6, np.stack([v / v.sum(), v / 4])",
    "scipy.stats.dirichlet.logpdf": "v / v.sum(), w",
    # Interpolation
    "scipy.interpolate.make_interp_spline": "line, u | k=1, 2; t=given([0, 0, 0, 0.6, 2, 2, 2], k=2); bc_type='natural', 'periodic'; axis=given(1, y=m)",
    "scipy.interpolate.make_lsq_spline": "line, u, np.repeat([0.0, 2], 2), k=1 | k=given(0, t=[0, 0.7, 2]); w=line; axis=given(1, y=m); method='norm-eq'",
    "scipy.interpolate.pchip_interpolate": "line, u, v | der=1, [0, 2]; axis=given(1, yi=m)",
    "scipy.interpolate.splrep": "line, u | w=line; xb=0; xe=2; k=2; task=-1; s=0, 0.1; t=given([0.6], k=1); per=1; quiet=1",
    "scipy.interpolate.splprep": "m, s=0 | w=u; u=line; ub=given(0, u=line); ue=given(2, u=line); k=2; task=-1; s=0.1; t=given([0, 0, 0.5, 1, 1], k=1, task=-1); nest=20; per=1; quiet=1",
    "scipy.interpolate.splev": "2 * v, tck | der=1, 4; ext=1, 2, 3",
    "scipy.interpolate.splint": "k, 2, tck | full_output=given(True, tck=(tck[0], [tck[1]] * 2, 3))",  # Else part of that output is uninitialised.
    "scipy.interpolate.splder scipy.interpolate.splantider scipy.interpolate.sproot": "tck | n=2, -1; mest=5",
    "scipy.interpolate.bisplev": "line, k, [tck[0], tck[0], np.outer(u, line).ravel(), 3, 3] | dx=1, 3; dy=2",
    "scipy.interpolate.interpn": "(line, line), np.outer(u, u), m[:, :2] | method='nearest', 'slinear', 'pchip', 'splinef2d'; bounds_error=given(False, xi=3 * m[:, :2]); fill_value=given(2, xi=3 * m[:, :2], bounds_error=False)",
    "scipy.stats.entropy": "q | qk=r; base=2; nan_policy='omit', 'raise'",
    "scipy.stats.lognorm.entropy": "v | loc=w; scale=w",
    "scipy.stats.gamma.rvs": "v, random_state=1 | loc=w; scale=w; size=(2, 3), 2",
    "scipy.stats.multivariate_normal.rvs": "v, random_state=1 | mean=w; cov=s, w; size=2, (2, 2); random_state=2",
    "scipy.stats.dirichlet.rvs": "v, random_state=1 | size=2, (2, 2); random_state=2",
    "scipy.special.factorial": "v - 0.5 | exact=True; extend='complex'",
    "scipy.linalg.solve_continuous_are scipy.linalg.solve_discrete_are": "r / 4, q, s, s | e=q; s=r / 8; balanced=False",
    # Samples, spectra and signals
    "scipy.integrate.trapezoid scipy.integrate.simpson scipy.integrate.cumulative_trapezoid scipy.integrate.cumulative_simpson": "m | x=line, m.cumsum(1); dx=k; initial=0, k",
    "scipy.integrate.romb": "q | dx=k; show=False",
    _in("fft", "fft ifft hfft irfft"): f"z | n=3; {_FFT}",
    _in("fft", "rfft ihfft"): f"m | n=3; {_FFT}",
    _in("fft", "fft2 ifft2 fftn ifftn hfft2 hfftn irfft2 irfftn"): f"z | s=(3, 3); axes=(0, 1); {_FFT}",
    _in("fft", "rfft2 rfftn ihfft2 ihfftn fftshift ifftshift"): f"m | s=(3, 3); axes=(0, 1); {_FFT}",
    _in("fft", "dct idct dst idst dctn idctn dstn idstn"): f"q | type=3; n=3; s=3; axes=0; orthogonalize=True; {_FFT}",
    _in("fft", "fftfreq rfftfreq") + " scipy.fftpack.rfftfreq": "4, d=k | d=2 * k; xp=np; device=None, 'elsewhere'",
    _in("fft", "fht ifht"): "m, 0.3, 0.5 | offset=0.1; bias=0.2",
    _in("fftpack", "fft ifft rfft irfft fft2 ifft2 fftn ifftn"): f"m | n=3; shape=(3, 3), 3; axes=(0, 1); {_FFT}",
    _in("fftpack", "dct idct dst idst dctn idctn dstn idstn"): f"q | type=3; n=3; shape=(3, 3); axes=0; {_FFT}",
    _in("fftpack", "diff hilbert ihilbert"): "u | order=2; period=k; _cache={}",
    _in("fftpack", "tilbert itilbert shift"): "u, 0.4 | period=k; _cache={}",
    _in("fftpack", "cs_diff sc_diff ss_diff cc_diff"): "u, 0.4, 0.7 | period=k; _cache={}",
    "scipy.signal.lfilter": "v, w, q | zi=r[:, :2], r[:1, :2], r",
    "scipy.signal.lfilter_zi": "v, w",
    "scipy.signal.filtfilt": "v, q[0], m, padlen=2 | axis=0; padtype='even', 'constant', None; padlen=1; method='gust'; irlen=given(1, method='gust')",
    "scipy.signal.sosfilt": "[[0.3, 0.2, 0.1, 1, -0.5, 0.2]], q | zi=r[None, :, :2]",
    "scipy.signal.sosfiltfilt": "[[0.3, 0.2, 0.1, 1, -0.5, 0.2]], m, padlen=2 | axis=0; padtype='even', None; padlen=1",
    "scipy.signal.freqz": "v, worN=4 | a=w; worN=3, line; whole=True; plot=None; fs=3.0; include_nyquist=True",
    "scipy.signal.hilbert": "m | N=3, 5",
    "scipy.signal.detrend": "m | type='constant'; bp=1; overwrite_data=True",
    "scipy.signal.welch scipy.signal.periodogram": "m | fs=k; window='hamming', u; nperseg=3; noverlap=given(2, nperseg=3); nfft=5; detrend='linear', False; return_onesided=False; scaling='spectrum'; average='median'",
    "scipy.signal.savgol_filter": "m, 3, 1 | deriv=1; delta=given(k, deriv=1); mode='wrap'; cval=given(k, mode='constant')",
    # Images and distances
    _in("ndimage", "correlate convolve"): f"m, q | axes=(1, 0); {_IMAGE}",
    _in("ndimage", "correlate1d convolve1d"): f"m, u | {_IMAGE}",
    _in("ndimage", "gaussian_filter gaussian_filter1d"): f"m, k | truncate=2; radius=1; axes=1; {_IMAGE}",
    _in("ndimage", "gaussian_laplace gaussian_gradient_magnitude"): "m, k | axes=1; truncate=2; output=np.float32; mode='wrap'; cval=given(k, mode='constant')",
    _in("ndimage", "laplace sobel prewitt uniform_filter spline_filter spline_filter1d"): f"m | size=2; axes=1; {_IMAGE}",
    "scipy.ndimage.uniform_filter1d": f"m, 3 | {_IMAGE}",
    _in("ndimage", "shift zoom"): f"m, k | prefilter=False; grid_mode=True; {_IMAGE}",
    "scipy.ndimage.map_coordinates": f"m, q[1:] - 1 | prefilter=False; {_IMAGE}",
    "scipy.ndimage.affine_transform": f"m, m[:2, :2] | offset=k; output_shape=(2, 2); prefilter=False; {_IMAGE}",
    _in("spatial.distance", "braycurtis canberra chebyshev cityblock correlation cosine euclidean minkowski sqeuclidean"): "v, w | w=v; p=1, 3, np.inf; centered=False",
    "scipy.spatial.distance.seuclidean": "v, w, v",
    "scipy.spatial.distance.mahalanobis": "v, w, s",
    "scipy.spatial.distance.jensenshannon": "q, r | base=2",
    "scipy.spatial.distance.cdist": "q, r | metric='cos', 'mahalanobis', 'wrong'; w=v; p=given(3, metric='minkowski')",
    "scipy.spatial.distance.pdist": "m.T | metric='cos', 'seuclidean', 'wrong'; w=v; p=given(3, metric='minkowski')",
    "scipy.spatial.distance.squareform": "v | force='tomatrix', 'tovector'; checks=False",
    # Sparse arrays
    "scipy.sparse.eye scipy.sparse.eye_array scipy.sparse.identity": "3 | n=2",
    "scipy.sparse.diags scipy.sparse.diags_array": "v | offsets=1; shape=(3, 4)",
    "scipy.sparse.hstack scipy.sparse.vstack scipy.sparse.block_diag": "[csc(q), csc(r)]",
    "scipy.sparse.block_array scipy.sparse.bmat": "[[csc(q), None], [None, csc(r)]]",
    "scipy.sparse.tril scipy.sparse.triu scipy.sparse.issparse scipy.sparse.find": "csc(m)",
    "scipy.sparse.spdiags": "m[:2], [0, 1], 3, 4 | m=4; n=3",
    "scipy.sparse.kron": "csc(q), csc(m)",
    "scipy.sparse.linalg.spsolve": "csc(q), v | permc_spec='NATURAL'; use_umfpack=False",
    "scipy.sparse.linalg.factorized scipy.sparse.linalg.splu": "csc(q) | permc_spec='NATURAL'; diag_pivot_thresh=0.1; relax=2; panel_size=2; options={'Equil': False}",
    "scipy.sparse.linalg.cg scipy.sparse.linalg.gmres scipy.sparse.linalg.bicgstab": "csc(s), v | x0=w; atol=0.1; maxiter=1; M=csc(np.eye(3) / 8); restart=2; "
    "callback=lambda *_: None; callback_type=given('x', callback=lambda x: None)",
    "minmax": "m | initial=0.9, (0.1, 2.0); where=given(mask, initial=0.9)",
    "scipy.signal.tf2ss scipy.signal.tf2zpk": "w[:2], v",
    "scipy.signal.cont2discrete": "(-q, r, s, q), 0.1 | method='bilinear', 'euler', 'foh'; alpha=given(0.3, method='gbt')",
    "scipy.constants.lambda2nu scipy.constants.nu2lambda": "v",
    "scipy.constants.convert_temperature": "v, 'C', 'F'",
    "scipy.special.lambertw": "v | k=-1; tol=1e-12",
    "scipy.special.comb": "v + 3, w | exact=True; repetition=True",
    # Solvers that call a function
    "scipy.optimize.elementwise.find_root": "cubic, (0, 1), args=(v,) | kwargs=given({'k': w}, args=()); args=(w,); tolerances={'xatol': 1e-9}; maxiter=2; callback=lambda result: None",
    "scipy.optimize.elementwise.find_minimum": "lambda x, k: (x - k) ** 2, (-9, 0.5, 9), args=(v,) | kwargs=given({'k': w}, args=()); args=(w,); tolerances={'xatol': 1e-9}; maxiter=2; callback=lambda result: None",
    "scipy.optimize.elementwise.bracket_root": "cubic, -2, args=(v,) | kwargs=given({'k': w}, args=()); xr0=-1.5; xmin=-3; xmax=4; factor=3; args=(w,); maxiter=1",
    "scipy.optimize.elementwise.bracket_minimum": "lambda x, k: (x - k) ** 2, 3, args=(v,) | kwargs=given({'k': w}, args=()); xl0=2; xr0=4; xmin=-3; xmax=9; factor=3; args=(w,); maxiter=1",
    "scipy.optimize.bisect scipy.optimize.brenth scipy.optimize.brentq scipy.optimize.ridder scipy.optimize.toms748": "cubic, 0, 1, args=(k,) | k=2; disp=given(False, maxiter=2)",
    "scipy.optimize.newton": "cubic, 0.5, args=(k,) | fprime=slope; fprime2=given(lambda x, k: 6 * x, fprime=slope); x1=0.6",
    "scipy.optimize.root_scalar": "cubic, args=(k,), x0=0.5, x1=0.6 | method='secant'; bracket=[0, 1]; fprime=slope; fprime2=given(lambda x, k: 6 * x, fprime=slope); x0=0.4; x1=0.7",
    "scipy.optimize.root": "cubic, v, args=(k,) | method='lm'; jac=lambda x, k: np.diag(slope(x, k))",
    "scipy.optimize.fsolve": "cubic, v, args=(k,) | fprime=lambda x, k: np.diag(slope(x, k)); col_deriv=1; maxfev=900; band=(0, 0); epsfcn=1e-9; factor=10; diag=[1, 2, 3]",
    "scipy.optimize.fixed_point": "lambda x, k: k * np.cos(x), v, args=(k,) | method='iteration'",
    "scipy.optimize.minimize": "bowl, v, args=(k,) | method='CG'; jac=lambda x, k: 2 * (x - k), '3-point'; "
    "hess=given(lambda x, k: 2 * np.eye(3), jac=lambda x, k: 2 * (x - k), method='trust-ncg'); hessp=given(lambda x, p, k: 2 * p, jac=lambda x, k: 2 * (x - k), method='trust-ncg'); "
    "bounds=[(0, 0.5)] * 3; constraints={'type': 'ineq', 'fun': lambda x: x[0] - 1}; options={'maxiter': 1}",
    "scipy.optimize.leastsq": "cubic, v, args=(k,) | Dfun=lambda x, k: np.diag(slope(x, k)); col_deriv=1; ftol=1e-3; gtol=1e-3; maxfev=900; epsfcn=1e-9; factor=10; diag=[1, 2, 3]",
    _in("optimize", "fmin fmin_bfgs fmin_cg fmin_powell"): "bowl, v, args=(k,), disp=0 | fprime=lambda x, k: 2 * (x - k); ftol=1e-6; gtol=1e-4; norm=2; epsilon=1e-7; maxfun=9; disp=0; retall=1; "
    "initial_simplex=m.T; direc=q; xrtol=1e-9; c1=1e-3; c2=0.5; hess_inv0=np.eye(3)",
    "scipy.optimize.fminbound": "bowl, 0, 1, args=(k,) | maxfun=2; disp=0",
    "scipy.optimize.brent scipy.optimize.golden": "bowl, args=(k,) | brack=(0, 2)",
    "scipy.optimize.minimize_scalar": "bowl, args=(k,) | bracket=(0, 2); bounds=(0, 0.5); method=given('golden', tol=0.1); options={'maxiter': 2}",
    "scipy.optimize.least_squares": "cubic, v, args=(k,) | jac='3-point'; bounds=(0, 2); method='lm'; ftol=1e-3; gtol=1e-3; x_scale='jac'; loss='soft_l1'; f_scale=given(0.1, loss='huber'); "
    "diff_step=1e-4; tr_solver='lsmr'; tr_options=given({'regularize': False}, tr_solver='lsmr'); jac_sparsity=np.eye(3, dtype=int); max_nfev=2; verbose=0; kwargs=given({'k': k}, args=()); workers=map",
    "scipy.optimize.curve_fit": "lambda x, a, b: a * x + b, line, u | p0=[0.5, 2]; sigma=line + 1; absolute_sigma=True; bounds=(0, 5); method='trf'; "
    "jac=given('3-point', method='trf'); full_output=True; nan_policy='raise'; ftol=1e-3",
    "scipy.integrate.quad": "cubic, 0, 1, args=(k,) | epsabs=1e-3; epsrel=1e-3; limit=9; points=[0.5]; weight=given('cos', wvar=2); wvar=given(0.5, weight='cauchy'); "
    "wopts=None; maxp1=given(9, weight='sin', wvar=2); limlst=9; complex_func=True",
    "scipy.integrate.dblquad": "lambda y, x, k: k * x * y, 0, 1, 0, lambda x: x, args=(k,) | epsabs=1e-3; epsrel=1e-3",
    "scipy.integrate.solve_ivp": "decay, (0, 1), v, args=(k,) | method='RK23', 'LSODA'; t_eval=[0.5, 1]; dense_output=True; events=lambda t, y, k: t - 0.5; vectorized=True; rtol=1e-2; max_step=0.3",
    "scipy.integrate.odeint": "lambda y, t, k: -k * y + t, v, line[:2], args=(k,) | Dfun=lambda y, t, k: -k * np.eye(3); col_deriv=1; ml=0; mu=0; atol=1e-3; tcrit=[0.5]; h0=0.01; hmax=0.1; "
    "hmin=1e-9; ixpr=0; mxstep=900; mxhnil=2; mxordn=2; mxords=2; printmessg=0; tfirst=True",
}  # fmt: skip

# These hand all their arguments to NumPy as they are, and give text, integers or nothing.
PASSED_ON = """
array2string array_repr array_str packbits unpackbits ravel_multi_index unravel_index save savetxt
savez savez_compressed testing.assert_allclose testing.assert_almost_equal testing.assert_equal
testing.assert_array_almost_equal testing.assert_array_equal testing.assert_array_less frompyfunc
""".split()
