"""Opens the pickles of earlier releases, which name the private module that defined each object.

`pickle.load` imports that module and reads the name from it, and offers no other hook. So a module
that is gone is imported as an empty one that answers only to its old names, and a module that still
exists answers to those that it has lost. Nothing is imported before a pickle asks for it.
"""

import importlib.machinery
import pkgutil
import sys
import types
from typing import Any

# Each old module, and then the present path of each object that it held. All are under `autotape`.
# An object's old name is the last part of its path, unless the entry reads `old_name=path`.
_TABLE = """
arrays.drawing: numpy.random.default_rng
arrays.index_tricks: numpy._arrays.index_tricks.Grid numpy._arrays.index_tricks.Joiner
arrays.items: numpy.flatiter
arrays.namespace: _ndenumerate=numpy.ndenumerate
backends.compile_log: log_compiles
backends.xla.disk_cache: cache_compilations
debug.anomalies: detect_anomalies
debug.explanation: Tape.explain.Explanation
gradients.core_ops: add
gradients.declare: conj
gradients.explanation: Tape.explain.Explanation
gradients.forward: ForwardAccumulator
gradients.lift: lift
gradients.linearity: errors.NotLinearError
gradients.registry: GradientRegistry.register.Entry ForwardOperation GradientRegistry
    default_registry GradientRegistry.register.not_differentiable
gradients.tape: Tape
ops.activations: nn.celu nn.elu nn.gelu nn.glu nn.hard_sigmoid nn.hard_silu nn.hard_tanh
    nn.leaky_relu nn.log1mexp nn.log_sigmoid nn.mish nn.relu nn.relu6 nn.selu nn.sigmoid nn.silu
    nn.soft_sign nn.softplus nn.sparse_plus nn.sparse_sigmoid nn.squareplus
ops.arguments: errors.AxisError
ops.arithmetic: abs cbrt divide divmod fabs float_power floor_divide fmod gcd lcm multiply negative
    polyval positive pow reciprocal remainder rsqrt sign sqrt square subtract
ops.array_api: _FloatInfo=finfo.FloatInfo _Info=__array_namespace_info__.Info
    __array_namespace_info__ can_cast finfo from_dlpack iinfo isdtype result_type
ops.attention: nn.dot_product_attention
ops.casts: asarray astype nn.identity identity_n stop_gradient
ops.closeness: allclose array_equal isclose
ops.comparison: bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor equal greater greater_equal iscomplex isfinite isinf isnan
    isneginf isposinf isreal less less_equal logical_and logical_not logical_or logical_xor
    not_equal signbit
ops.complex_parts: angle imag real
ops.convolution: nn.conv nn.conv1d nn.conv2d nn.conv3d nn.conv_transpose nn.conv_transpose1d
    nn.conv_transpose2d nn.conv_transpose3d
ops.cosine_transforms: fft.dct fft.dctn fft.dst fft.dstn fft.idct fft.idctn fft.idst fft.idstn
ops.covariance: average corrcoef cov
ops.creation: array copy full full_like ones ones_like zeros zeros_like
ops.cumulative: cumprod cumsum cumulative_prod cumulative_sum vander
ops.diagonals: diag diagflat diagonal trace tril triu
ops.differences: diff ediff1d gradient trapezoid
ops.dropout: nn.dropout
ops.einsum: einsum
ops.exponential: exp exp2 expm1 log log10 log1p log2 logaddexp logaddexp2
ops.float_parts: copysign frexp ldexp nan_to_num nextafter
ops.fourier: fft.fft fft.fft2 fft.fftfreq fft.fftn fft.fftshift fft.hfft fft.hfft2 fft.hfftn
    fft.ifft fft.ifft2 fft.ifftn fft.ifftshift fft.ihfft fft.ihfft2 fft.ihfftn fft.irfft fft.irfft2
    fft.irfftn fft.rfft fft.rfft2 fft.rfftfreq fft.rfftn
ops.generator: random.Generator random.default_rng
ops.index_parsing: errors.BadIndexError
ops.interpolation: interp
ops.joining: concat stack
ops.linalg.cholesky: linalg.cho_factor linalg.cho_solve linalg.cholesky
ops.linalg.determinants: linalg.slogdet.SlogdetResult linalg.det linalg.slogdet
ops.linalg.eigen: linalg.eig.EigResult linalg.eigh.EighResult linalg.eig linalg.eigh linalg.eigvals
    linalg.eigvalsh
ops.linalg.least_squares: linalg.lstsq.LstsqResult linalg.lstsq linalg.matrix_rank linalg.pinv
ops.linalg.norms: linalg.cond linalg.matrix_norm linalg.norm linalg.vector_norm
ops.linalg.powers: linalg.expm linalg.matrix_power linalg.multi_dot
ops.linalg.products: linalg.cross linalg.diagonal linalg.outer linalg.trace
ops.linalg.qr: linalg.qr.QRResult linalg.qr
ops.linalg.solvers: linalg.inv linalg.solve linalg.solve_triangular linalg.tensorinv
    linalg.tensorsolve
ops.linalg.svd: linalg.svd.SVDResult linalg.svd linalg.svdvals
ops.logsumexp: special.logsumexp
ops.losses: nn.absolute_error nn.cosine_similarity nn.hinge_loss nn.huber_loss nn.kl_divergence
    nn.sigmoid_cross_entropy_with_logits nn.squared_error
ops.masked_logsumexp: nn.logmeanexp nn.logsumexp
ops.matmul: matmul
ops.methods: Tensor.reshape Tensor.to_device Tensor.transpose
ops.moments: std var
ops.nan_reductions: nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd
    nansum nanvar
ops.normalization: nn.fused_batch_norm nn.group_norm nn.layer_norm nn.rms_norm nn.standardize
ops.numerics: check_numerics
ops.one_hot: nn.one_hot
ops.padding: pad
ops.pooling: nn.avg_pool nn.max_pool
ops.products: cross dot inner kron matvec outer tensordot vdot vecdot vecmat
ops.quantiles: median nanmedian nanpercentile nanquantile percentile quantile
ops.ranges: arange eye identity meshgrid tril_indices triu_indices
ops.rearranging: delete flip fliplr flipud insert repeat roll rot90 tile
ops.reductions: all any argmax argmin count_nonzero max mean min prod ptp sum
ops.rounding: ceil floor modf rint round trunc
ops.searching: argwhere digitize flatnonzero nonzero searchsorted where
ops.segments: bincount segment_max segment_mean segment_min segment_sum
ops.selection: clip fmax fmin heaviside maximum minimum select
ops.sets: unique_all.UniqueAll unique_counts.UniqueCounts unique_inverse.UniqueInverse isin unique
    unique_all unique_counts unique_inverse unique_values
ops.shapes: atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_shapes broadcast_to
    expand_dims matrix_transpose moveaxis ndim permute_dims ravel reshape shape size squeeze
    swapaxes
ops.signal: convolve correlate
ops.softmax: nn.log_softmax nn.softmax nn.softmax_cross_entropy_with_logits
    nn.sparse_softmax_cross_entropy_with_logits
ops.sorting: argpartition argsort partition sort top_k
ops.spacing: geomspace linspace logspace
ops.special.bessel: i0 special.i0e special.i1 special.i1e
ops.special.error_function: special.erf special.erfc special.erfcinv special.erfcx special.erfinv
    special.log_ndtr special.ndtr special.ndtri
ops.special.gamma: special.beta special.betaln special.gamma special.gammaln special.gammasgn
    special.multigammaln special.rgamma
ops.special.incomplete_gamma: special.gammainc special.gammaincc
ops.special.information: special.entr special.expit special.kl_div special.log_expit
    special.log_softmax special.logit special.rel_entr special.softmax special.xlog1py special.xlogy
ops.special.polygamma: special.digamma
ops.special.removable: special.exprel sinc
ops.special.zeta: special.polygamma special.zeta
ops.stacking: append array_split block column_stack dsplit dstack hsplit hstack split unstack vsplit
    vstack
ops.taking: choose compress take take_along_axis
ops.trigonometric: acos acosh asin asinh atan atan2 atanh cos cosh deg2rad hypot rad2deg sin sinh
    tan tanh
parallel.device: ParallelDevice
runtime.anomalies: detect_anomalies
runtime.compile_log: log_compiles
runtime.control: stats.Stats execution_mode stats sync
runtime.convert: asarray.from_host
runtime.dispatch: define_op
runtime.host_op: define_host_op
runtime.module: Module
runtime.operand: Operand=Tensor
runtime.tensor: Operand=Tensor Tensor
runtime.tensor_spec: TensorSpec
runtime.user_op: define_op
runtime.variable: Variable
scientific.distributions.stand_ins:
    Distribution=scipy._scientific.distributions.stand_ins.distribution
    scipy._scientific.distributions.stand_ins.Frozen
scientific.sparse.building: scipy.sparse.issparse scipy.sparse.kron
scientific.sparse.solving: scipy.sparse.linalg.SuperLU scipy.sparse.linalg.factorized
    scipy.sparse.linalg.splu scipy.sparse.linalg.spsolve
tape: Tape
testing.gradient_check: errors.GradientCheckError testing.check_gradients
testing.modes: testing.run_model
transforms.checkpoint: checkpoint
transforms.control_flow.cond: cond
transforms.control_flow.scan: scan
transforms.control_flow.while_loop: while_loop
transforms.custom_gradient: custom_gradient
transforms.function: function
transforms.functional: grad hessian hvp jacobian jvp value_and_grad vjp
transforms.inspection: function.TracedProgram
transforms.optimizer: Optimizer
transforms.saving: restore save
transforms.sparsity.functions: sparse_hessian sparse_jacobian
transforms.vmap: vmap
"""


def _parsed(table: str) -> dict[str, dict[str, str]]:
    modules: dict[str, dict[str, str]] = {}
    for word in table.split():
        if word.endswith(":"):
            paths = modules[f"autotape.{word[:-1]}"] = {}
        else:
            old_name, _, path = word.rpartition("=")
            paths[old_name or path.rpartition(".")[2]] = f"autotape.{path}"
    return modules


NEW_PATHS = _parsed(_TABLE)  # By old module, and then by old name


def _answer_to_old_names(module: types.ModuleType) -> None:
    paths = NEW_PATHS.get(module.__name__, {})

    def __getattr__(name: str) -> Any:
        if name not in paths:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(paths[name])

    if paths.keys() - vars(module).keys():
        vars(module)["__getattr__"] = __getattr__


class _OldModules:
    """A finder and loader. It is asked last, so it sees only the modules that have no file."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        is_package = any(old.startswith(f"{name}.") for old in NEW_PATHS)
        if "." in name and (is_package or name in NEW_PATHS):
            return importlib.machinery.ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None  # Python then makes an ordinary module.

    def exec_module(self, module: types.ModuleType) -> None:
        _answer_to_old_names(module)


def install() -> None:
    """Called once the package has imported its modules."""
    for name in NEW_PATHS.keys() & sys.modules.keys():
        _answer_to_old_names(sys.modules[name])
    sys.meta_path.append(_OldModules())
