"""Top-level names."""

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
from autotape.ops.shapes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    ndim as ndim,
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
from autotape.ops.taking import (
    choose as choose,
    compress as compress,
    take as take,
    take_along_axis as take_along_axis,
)
