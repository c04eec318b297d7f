"""Tells the order in which things happened, in any thread."""

import itertools

tick = itertools.count(1).__next__
