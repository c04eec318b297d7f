"""Top-level names."""

from autotape.ops.covariance import average as average, corrcoef as corrcoef, cov as cov
from autotape.ops.cumulative import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
)
from autotape.ops.differences import (
    diff as diff,
    ediff1d as ediff1d,
    gradient as gradient,
    trapezoid as trapezoid,
)
from autotape.ops.interpolation import interp as interp
from autotape.ops.nan_reductions import (
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
)
from autotape.ops.quantiles import (
    median as median,
    nanmedian as nanmedian,
    nanpercentile as nanpercentile,
    nanquantile as nanquantile,
    percentile as percentile,
    quantile as quantile,
)
from autotape.ops.reductions import (
    count_nonzero as count_nonzero,
    max as max,
    min as min,
    ptp as ptp,
)
from autotape.ops.signal import convolve as convolve, correlate as correlate

amax = max
amin = min
