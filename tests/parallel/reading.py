import numpy as np


def assert_components(tensor, expected, rtol=1e-5):
    """`tensor` is parallel, and its components are the rows of `expected`."""
    actual = np.stack([component.numpy() for component in tensor.device.unpack(tensor)])
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol)


def assert_plain(tensor, expected, rtol=1e-5):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.numpy(), expected, rtol)
