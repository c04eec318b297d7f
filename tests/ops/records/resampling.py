import numpy as np
from scipy import ndimage

from tests.ops.record import Record, Sample, uniform

MODES = {"zeros": "grid-constant", "border": "nearest", "reflection": "reflect"}


def resize(x, size, method="linear", align_corners=False):
    factors = [1, *np.divide(size, x.shape[1:-1]), 1]
    order = int(method == "linear")
    return ndimage.zoom(x, factors, order=order, mode="nearest", grid_mode=not align_corners)


def grid_sample(x, grid, method="linear", padding="zeros", align_corners=False):
    lengths = np.array(x.shape[1:-1])
    positions = grid[..., ::-1] * (lengths - align_corners) / 2 + (lengths - 1) / 2
    mode = "mirror" if align_corners and padding == "reflection" else MODES[padding]
    out = np.zeros(grid.shape[:-1] + x.shape[-1:])
    for image, channel in np.ndindex(len(x), x.shape[-1]):
        points = np.moveaxis(positions[image], -1, 0)
        out[image, ..., channel] = ndimage.map_coordinates(
            x[image, ..., channel], points, order=int(method == "linear"), mode=mode
        )
    return out


RECORDS = [
    Record("nn.resize", "Resample", resize, [Sample(uniform(1, 2, 3, 2), size=(3, 2))]),
    Record(
        "nn.grid_sample",
        "",
        grid_sample,
        [Sample(uniform(2, 3, 1), uniform(2, 2, 1, low=-1.2, high=1.2))],
    ),
]
