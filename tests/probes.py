"""Tells whether a tensor's value is still held. A tape holds the value, and not the tensor."""

import weakref


def probe(tensor):
    """A weak reference to the value, which is computed now."""
    return weakref.ref(tensor._stored())
