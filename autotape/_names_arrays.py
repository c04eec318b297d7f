"""Top-level names."""

from autotape.ops.array_api import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__,
    can_cast as can_cast,
    finfo as finfo,
    from_dlpack as from_dlpack,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from autotape.ops.creation import (
    array as array,
    copy as copy,
    zeros as zeros,
    zeros_like as zeros_like,
)
from autotape.ops.joining import concat as concat
from autotape.ops.padding import pad as pad
from autotape.ops.ranges import (
    arange as arange,
    eye as eye,
    identity as identity,
    meshgrid as meshgrid,
    tril_indices as tril_indices,
    triu_indices as triu_indices,
)
from autotape.ops.rearranging import (
    delete as delete,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    insert as insert,
    repeat as repeat,
    roll as roll,
    rot90 as rot90,
    tile as tile,
)
from autotape.ops.searching import (
    argwhere as argwhere,
    digitize as digitize,
    flatnonzero as flatnonzero,
    nonzero as nonzero,
    searchsorted as searchsorted,
)
from autotape.ops.segments import (
    bincount as bincount,
    segment_max as segment_max,
    segment_mean as segment_mean,
    segment_min as segment_min,
    segment_sum as segment_sum,
)
from autotape.ops.sets import (
    isin as isin,
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from autotape.ops.shapes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    ndim as ndim,
    permute_dims as permute_dims,
    shape as shape,
    size as size,
)
from autotape.ops.sorting import (
    argpartition as argpartition,
    argsort as argsort,
    partition as partition,
    sort as sort,
    top_k as top_k,
)
from autotape.ops.spacing import geomspace as geomspace, linspace as linspace, logspace as logspace
from autotape.ops.stacking import (
    append as append,
    array_split as array_split,
    block as block,
    column_stack as column_stack,
    dsplit as dsplit,
    dstack as dstack,
    hsplit as hsplit,
    hstack as hstack,
    split as split,
    unstack as unstack,
    vsplit as vsplit,
    vstack as vstack,
)
from autotape.ops.taking import (
    choose as choose,
    compress as compress,
    take as take,
    take_along_axis as take_along_axis,
)

concatenate = concat
transpose = permute_dims
empty = zeros
empty_like = zeros_like
# A star import leaves out names that start with an underscore unless they are listed.
__all__ = [name for name in dir() if name.startswith("__array") or not name.startswith("_")]
