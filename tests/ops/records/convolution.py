import numpy as np

from tests.ops.record import Record, Sample, complex_uniform, uniform


def meetings(small, large, window, strides, padding, dilation):
    """Every (output position, place in the window, input position) that is not in the padding."""
    if isinstance(padding, str):
        spans = (np.array(window) - 1) * dilation + 1
        before = np.maximum((np.array(small) - 1) * strides + spans - large, 0) // 2
    else:
        before = np.broadcast_to(padding, (len(window), 2))[:, 0]
    for position in np.ndindex(*small):
        for place in np.ndindex(*window):
            source = np.multiply(position, strides) + np.multiply(place, dilation) - before
            if np.all((source >= 0) & (source < large)):
                yield position, place, tuple(source)


def margin(window, padding, dilation):
    padded = np.broadcast_to(padding, (len(window), 2)).sum(1)
    return (np.array(window) - 1) * dilation + 1 - padded


def output_space(large, window, strides, padding, dilation=1):
    if isinstance(padding, str):
        return -(-np.array(large) // strides)
    return (large - margin(window, padding, dilation)) // strides + 1


def ungrouped(w, groups):
    """The block-diagonal kernel."""
    group_of_output = np.arange(w.shape[-1]) // (w.shape[-1] // groups)
    return np.concatenate([w * (group_of_output == group) for group in range(groups)], -2)


def conv(x, w, strides=1, padding=0, dilation=1, groups=1):
    large, window, w = x.shape[1:-1], w.shape[:-2], ungrouped(w, groups)
    small = output_space(large, window, strides, padding, dilation)
    y = np.zeros((len(x), *small, w.shape[-1]), np.result_type(x, w))
    for position, place, source in meetings(small, large, window, strides, padding, dilation):
        y[:, *position] += x[:, *source] @ w[place]
    return y


def conv_transpose(y, w, strides=1, padding=0, dilation=1, groups=1, output_padding=0):
    small, window, w = np.array(y.shape[1:-1]), w.shape[:-2], ungrouped(w, groups)
    if isinstance(padding, str):
        large = small * strides
    else:
        large = (small - 1) * strides + margin(window, padding, dilation) + output_padding
    x = np.zeros((len(y), *large, w.shape[-2]), np.result_type(y, w))
    for position, place, source in meetings(small, large, window, strides, padding, dilation):
        x[:, *source] += y[:, *position] @ w[place].T
    return x


def sample(x, w, *args, **kwargs):
    return Sample(uniform(*x), uniform(*w, seed=1), *args, **kwargs)


RECORDS = [
    Record(
        "nn.conv",
        "Conv ConvTranspose ConvWeightGradient",
        conv,
        [
            sample((2, 4, 2), (2, 2, 3)),
            sample((0, 4, 2), (2, 2, 3)),
            Sample(complex_uniform(1, 3, 2), complex_uniform(2, 2, 1), 2, "SAME"),
        ],
    ),
    Record(
        "nn.conv1d", "", conv, [sample((1, 5, 4), (2, 2, 4), 2, [(2, 1)], dilation=2, groups=2)]
    ),
    Record("nn.conv2d", "", conv, [sample((1, 3, 3, 2), (2, 2, 1, 4), (2, 1), "SAME", groups=2)]),
    Record("nn.conv3d", "", conv, [sample((1, 2, 3, 2, 1), (2, 2, 1, 1, 2))]),
    Record(
        "nn.conv_transpose",
        "",
        conv_transpose,
        [
            sample((2, 2, 2), (3, 1, 2), 2, "SAME"),
            sample((0, 2, 2), (3, 1, 2)),
            Sample(complex_uniform(1, 2, 1), complex_uniform(2, 2, 1)),
        ],
    ),
    Record(
        "nn.conv_transpose1d",
        "",
        conv_transpose,
        [sample((1, 3, 4), (2, 2, 4), 2, [(1, 0)], dilation=2, groups=2, output_padding=1)],
    ),
    Record(
        "nn.conv_transpose2d",
        "",
        conv_transpose,
        [sample((1, 2, 2, 2), (2, 2, 1, 2), (3, 1), "SAME", groups=2)],
    ),
    Record("nn.conv_transpose3d", "", conv_transpose, [sample((1, 2, 1, 2, 2), (2, 2, 1, 1, 2))]),
]
