"""JAX's random numbers in NumPy, so that interpreted and compiled code draw from the same bits.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., 2011), applied to each element's
position. A key is two uint32 words.
"""

import math
from typing import Any

import numpy as np

from autotape import core
from autotape.ir.forms.rules import Shape

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY, _WORD = 0x1BD11BDA, 0xFFFFFFFF
_MAX_PACKED = 192  # Up to this many blocks, Python's integers beat a hundred NumPy calls.
# Python integers with a lane of 64 bits for each block, holding 1 or the block's position
_ONES = sum(1 << 64 * lane for lane in range(_MAX_PACKED))
_POSITIONS = sum(lane << 64 * lane for lane in range(_MAX_PACKED))


def _packed_blocks(key: list[int], count: int) -> np.ndarray:
    """A row of two words for each position. A lane's upper half takes the carries."""
    lanes = (1 << 64 * count) - 1
    ones = _ONES & lanes
    mask, words = _WORD * ones, [word * ones for word in (*key, key[0] ^ key[1] ^ _PARITY)]
    a, b = words[0], ((_POSITIONS & lanes) + words[1]) & mask
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a += b
            b = ((b << rotation | b >> (32 - rotation)) ^ a) & mask
        a, b = a + words[group % 3], (b + words[(group + 1) % 3] + group * ones) & mask
    packed = (a & mask | b << 32).to_bytes(8 * count, "little")
    return np.frombuffer(packed, "<u4").astype(np.uint32).reshape(count, 2)


def _blocks(key: Any, count: int) -> tuple[Any, Any]:
    """The two words for each position below `count`."""
    key = key.tolist()
    if count <= _MAX_PACKED:
        pairs = _packed_blocks(key, count)
        return pairs[:, 0], pairs[:, 1]
    words = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = np.full(count, words[0], np.uint32), np.arange(count, dtype=np.uint32) + words[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a += b
            carried = b >> (32 - rotation)
            b <<= rotation
            b |= carried
            b ^= a
        a += words[group % 3]
        b += (words[(group + 1) % 3] + group) & _WORD
    return a, b


def split(key: Any) -> list[np.ndarray]:
    return list(_packed_blocks(key.tolist(), 2))


def bits(key: Any, shape: Shape, itemsize: int) -> Any:
    """Unsigned integers of 4 or 8 bytes."""
    a, b = _blocks(key, math.prod(shape))
    return (a ^ b if itemsize == 4 else a.astype(np.uint64) << 32 | b).reshape(shape)


def uniform(key: Any, shape: Shape, dtype: np.dtype, low: float = 0.0) -> Any:
    """From `low` to 1, on a grid of as many points as a mantissa has values."""
    if core.vectors and dtype.itemsize == 4 and 0 not in shape:
        fraction = core.vectors.fractions(int(key[0]), int(key[1]), shape)
    else:
        digits = 23 if dtype.itemsize == 4 else 52
        steps = bits(key, shape, dtype.itemsize) >> (8 * dtype.itemsize - digits)
        fraction = steps.astype(dtype) * 2.0**-digits
    start = dtype.type(low)
    return np.maximum(fraction * (1 - start) + start, start) if low else fraction


def below(key: Any, span: Any, shape: Shape, unsigned: np.dtype) -> Any:
    """Integers below `span`, from two draws. A span of 0 stands for the dtype's whole range."""
    high, low = (bits(part, shape, unsigned.itemsize) for part in split(key))
    size = np.maximum(span, 1)
    root = unsigned.type(1 << 4 * unsigned.itemsize) % size
    drawn = (high % size * (root * root % size) + low % size) % size
    if span.all():
        return drawn
    return np.where(span == 0, bits(key, shape, unsigned.itemsize), drawn)


def shuffled(key: Any, x: Any, axis: int) -> Any:
    """Sorts by random words, in enough rounds to make ties improbable."""
    for _ in range(math.ceil(3 * math.log(max(1, x.size)) / math.log(_WORD))):
        key, part = split(key)
        x = np.take_along_axis(x, np.argsort(bits(part, x.shape, 4), axis, kind="stable"), axis)
    return x
