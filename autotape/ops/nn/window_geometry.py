"""How a window slides over the spatial axes of a (batch, *space, channels) tensor."""

from typing import Any, NamedTuple

from autotape.errors import InvalidArgumentError
from autotape.ops.arguments import integers

Sizes = tuple[int, ...]
Padding = tuple[tuple[int, int], ...]


class Window(NamedTuple):
    """Each field has one entry for each spatial axis."""

    shape: Sizes
    strides: Sizes
    dilation: Sizes
    padding: Padding = ()

    @property
    def spans(self) -> Sizes:
        return tuple(
            (size - 1) * gap + 1 for size, gap in zip(self.shape, self.dilation, strict=True)
        )

    @property
    def padding_of_all_axes(self) -> Padding:
        return ((0, 0), *self.padding, (0, 0))

    def counts(self, space: Sizes) -> Sizes:
        """How many positions it takes along each axis."""
        axes = zip(space, self.padding, self.spans, self.strides, strict=True)
        return tuple((size + sum(pad) - span) // stride + 1 for size, pad, span, stride in axes)


def per_axis(name: str, subject: str, value: Any, rank: int, least: int = 1) -> Sizes:
    sizes = integers(name, value)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise InvalidArgumentError(
            f"{name} got {subject}={value}. Pass an integer of at least {least}, or one for each "
            f"of the {rank} spatial axes."
        )
    return sizes * (rank // len(sizes))


def is_named(padding: Any, word: str) -> bool:
    return isinstance(padding, str) and padding.upper() == word


def explicit_padding(name: str, padding: Any, rank: int) -> Padding:
    """(before, after) for each axis, from any form of padding but "SAME"."""
    if is_named(padding, "VALID"):
        return ((0, 0),) * rank
    if not isinstance(padding, str):
        entries = padding.tolist() if hasattr(padding, "tolist") else padding
        if not isinstance(entries, tuple | list) or (rank == 1 and len(entries) == 2):
            entries = [entries] * rank
        pairs = [integers(name, entry) for entry in entries]
        if len(pairs) == rank and all(len(pair) in (1, 2) and min(pair) >= 0 for pair in pairs):
            return tuple((pair[0], pair[-1]) for pair in pairs)
    raise InvalidArgumentError(
        f'{name} got padding={padding!r}. Pass "SAME", "VALID", an integer of at least 0, or an '
        f"integer or a (before, after) pair for each of the {rank} spatial axes."
    )


def same_padding(window: Window, space: Sizes) -> Padding:
    """The padding that gives ceil(size / stride) positions; an odd element goes after."""
    axes = zip(space, window.spans, window.strides, strict=True)
    totals = (max(span - 1 - (size - 1) % stride, 0) for size, span, stride in axes)
    return tuple((total // 2, total - total // 2) for total in totals)


def placed(name: str, window: Window, padding: Any, space: Sizes) -> Window:
    """`window` with its padding, checked to fit in `space`."""
    if is_named(padding, "SAME"):
        return window._replace(padding=same_padding(window, space))
    window = window._replace(padding=explicit_padding(name, padding, len(space)))
    if min(window.counts(space)) < 1:
        raise InvalidArgumentError(
            f"{name} got a window that spans {window.spans}, over spatial axes of size {space}. "
            "Put channels last, pad the input, or use a smaller window."
        )
    return window
