"""Expected values and derivatives for a record's sample, from its reference alone.

The scalar that is differentiated is `Re<w, y> + |y|^2 / 2` over the outputs `y`, for fixed weights
`w`. Its seed `w + y` depends on the inputs, so even a linear op's second order tests something.
"""

import functools

import jax
import numpy as np

from tests.ops.record import complex_uniform, uniform


def is_inexact(x):
    return isinstance(x, np.ndarray) and x.dtype.kind in "fc"


def noise_like(x, seed):
    return (complex_uniform if np.iscomplexobj(x) else uniform)(*np.shape(x), seed=seed)


class Oracle:
    def __init__(self, record, sample):
        self.record, self.sample = record, sample
        self._leaves, self._structure = jax.tree.flatten(sample.args)
        self._arrays = [i for i, x in enumerate(self._leaves) if isinstance(x, np.ndarray)]
        self.inputs = [self._leaves[i] for i in self._arrays]
        self.varied = [i for i, x in enumerate(self.inputs) if is_inexact(x)]
        self.values = self._reference(self.inputs)
        self.smooth = [i for i, y in enumerate(self.values) if is_inexact(y)]
        self.weights = [noise_like(self.values[i], 100 + i) for i in self.smooth]
        self.directions = [noise_like(self.inputs[i], 200 + i) for i in self.varied]

    def call(self, function, inputs):
        """The outputs of `function` as a flat list, with `inputs` for the sample's arrays."""
        leaves = list(self._leaves)
        for position, value in zip(self._arrays, inputs, strict=True):
            leaves[position] = value
        return jax.tree.leaves(function(*self._structure.unflatten(leaves), **self.sample.kwargs))

    def _reference(self, inputs):
        copies = [np.array(x) for x in inputs]
        return [np.asarray(y) for y in self.call(self.record.reference, copies)]

    def _objective(self, inputs):
        values = self._reference(inputs)
        pairs = zip(self.weights, (values[i] for i in self.smooth), strict=True)
        return sum(np.sum(np.real(np.conj(w) * y) + np.abs(y) ** 2 / 2) for w, y in pairs)

    def _gradients_at(self, inputs, step):
        gradients = [np.zeros_like(inputs[i]) for i in self.varied]
        for i, gradient in zip(self.varied, gradients, strict=True):
            for index in np.ndindex(gradient.shape):
                for unit in (1, 1j) if np.iscomplexobj(gradient) else (1,):
                    ends = []
                    for sign in (1, -1):
                        moved = np.array(inputs[i])
                        moved[index] += sign * step * unit
                        ends.append(self._objective([*inputs[:i], moved, *inputs[i + 1 :]]))
                    gradient[index] += unit * (ends[0] - ends[1]) / (2 * step)
        return gradients

    def _along_directions(self, function, step):
        ends = []
        for sign in (1, -1):
            inputs = list(self.inputs)
            for i, direction in zip(self.varied, self.directions, strict=True):
                inputs[i] = np.asarray(inputs[i] + sign * step * direction)
            ends.append(function(inputs))
        return [(ahead - behind) / (2 * step) for ahead, behind in zip(*ends, strict=True)]

    @functools.cached_property
    def gradients(self):
        return self._gradients_at(self.inputs, 1e-6)

    @functools.cached_property
    def hessian_products(self):
        """The Hessian of the objective times `directions`."""
        return self._along_directions(lambda inputs: self._gradients_at(inputs, 5e-5), 5e-5)

    @functools.cached_property
    def tangents(self):
        """The derivatives of the float and complex outputs along `directions`."""
        return self._along_directions(
            lambda inputs: [self._reference(inputs)[i] for i in self.smooth], 1e-6
        )
