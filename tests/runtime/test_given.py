import numpy as np
import pytest

from autotape.runtime.cells import Cell
from autotape.runtime.given import Given


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("high", [1, 127, 128, 129, 2**31, -1, -128, -129, 2**63 - 1, -(2**63)])
def test_packed_integers_unpack_as_they_were(dtype, high):
    array = np.resize([0, high, 0, 1], (50, 40)).astype(dtype)

    def as_cell(array, packed, unpack):
        return Cell(unpack([packed])[0], array.nbytes)

    np.testing.assert_array_equal(Given().shared(array, as_cell).value, array, strict=True)


def test_only_arrays_with_the_same_bits_become_one():
    given, first, other = Given(), np.zeros(1000), np.zeros(1000)
    other[1] = -0.0
    assert given.shared(first, None) is first and given.shared(first.copy(), None) is first
    assert given.shared(other, None) is other
