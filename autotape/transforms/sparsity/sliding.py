"""The patterns of ops that slide a window: convolutions and pools.

Along each axis, a place in the *signal* meets a *tap* of the window at a place in the *response*.
Each op computes one of the three from the others.
"""

import numpy as np

from autotape.ops.nn.resampling import table_of
from autotape.ops.nn.window_geometry import Sizes, Window
from autotape.transforms.sparsity.capacity import require_room
from autotape.transforms.sparsity.elements import Marks
from autotape.transforms.sparsity.site import Site, rule

SIGNAL, TAPS, RESPONSE = range(3)
_ROLES = {  # Of the inputs, and then of the output
    "Conv": (SIGNAL, TAPS, RESPONSE),
    "ConvTranspose": (RESPONSE, TAPS, SIGNAL),
    "ConvWeightGradient": (SIGNAL, RESPONSE, TAPS),
    "MaxPool": (SIGNAL, RESPONSE),
    "MaxPoolGradient": (RESPONSE, SIGNAL),
    "MaxPoolTangent": (SIGNAL, RESPONSE),
    "SumPool": (SIGNAL, RESPONSE),
    "SumPoolGradient": (RESPONSE, SIGNAL),
}


def _slid(site: Site, marks: Marks, window: Window, space: Sizes, given: int, wanted: int) -> Marks:
    """Takes the spatial axes, which begin at the third, from one role to another."""
    for axis, (size, count) in enumerate(zip(space, window.counts(space), strict=True)):
        width, count = window.shape[axis], max(count, 0)
        require_room(count * width)
        response, taps = np.divmod(np.arange(count * width), width)
        signal = response * window.strides[axis] + taps * window.dilation[axis]
        signal -= window.padding[axis][0]
        inside, roles = (signal >= 0) & (signal < size), (signal, taps, response)
        length = (size, width, count)[wanted]
        links = roles[given][inside], roles[wanted][inside]
        marks = site.graph.linked(marks, axis + 2, *links, length)
    return marks


@rule("Correlate")
def _correlate(site: Site) -> Marks:
    signal, taps = site.call.inputs
    window = Window(taps.shape, (1,), (1,), ((site.attrs["before"], site.attrs["after"]),))
    return site.union(
        _slid(site, marks[:, None], window, signal.shape, role, RESPONSE)[:, 0]
        for role, marks in site.marks.items()
    )


@rule("Conv ConvTranspose ConvWeightGradient")
def _convolution(site: Site) -> Marks:
    roles, groups, terms = _ROLES[site.call.op.name], site.attrs["groups"], []
    shapes = dict(zip(roles, (s.shape for s in site.call.inputs + site.call.outputs), strict=True))
    examples, ins, outs = shapes[SIGNAL][0], shapes[TAPS][-2], shapes[TAPS][-1] // groups
    # One layout for all: batch, examples, *space, groups, input channels, output channels
    layouts = {
        SIGNAL: (site.batch, examples, *shapes[SIGNAL][1:-1], groups, ins, 1),
        TAPS: (site.batch, 1, *shapes[TAPS][:-2], groups, ins, outs),
        RESPONSE: (site.batch, examples, *shapes[RESPONSE][1:-1], groups, 1, outs),
    }
    layout = layouts[roles[2]]
    summed = {SIGNAL: len(layout) - 1, TAPS: 1, RESPONSE: len(layout) - 2}[roles[2]]
    for position, marks in site.marks.items():
        role = roles[position]
        if role == TAPS:
            marks = marks.reshape(*marks.shape[:-1], groups, outs).swapaxes(-3, -2)
        marks = site.graph.merged(marks.reshape(layouts[role]), [summed])
        terms.append(_slid(site, marks, site.attrs["window"], shapes[SIGNAL][1:-1], role, roles[2]))
    result = np.broadcast_to(site.union(terms), layout)
    return (result.swapaxes(-3, -2) if roles[2] == TAPS else result).reshape(site.shape)


@rule("MaxPool MaxPoolGradient MaxPoolTangent SumPool SumPoolGradient")
def _pool(site: Site) -> Marks:
    (given, wanted), marks = _ROLES[site.call.op.name], site.input(0)
    space = (marks.shape if given == SIGNAL else site.shape)[2:-1]
    return _slid(site, marks, site.attrs["window"], space, given, wanted).reshape(site.shape)


@rule("Resample")
def _resample(site: Site) -> Marks:
    places = table_of(site.attrs["taps"])[0]
    links = places[places >= 0], np.nonzero(places >= 0)[0]
    return site.graph.linked(site.input(0), site.attrs["axis"] + 1, *links, len(places))
