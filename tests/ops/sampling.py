"""Which op records are compiled in which ways, since compiling takes nearly all the suite's time.

Every sample is always compiled once, and interpreted in every test. The other ways of compiling
each take a fixed share of the records, or all with AUTOTAPE_EXHAUSTIVE=1.
"""

import os
import zlib

EXHAUSTIVE = bool(os.environ.get("AUTOTAPE_EXHAUSTIVE"))
_GROUPS = [("eager", "traced", "parallel"), ("forward", "narrow")]  # A record gets one of each.


def is_compiled_as(way, name):
    (group,) = [group for group in _GROUPS if way in group]
    return EXHAUSTIVE or group[zlib.crc32(name.encode()) % len(group)] == way


def tiers(way, name):
    return ("deferred", "interpreted") if is_compiled_as(way, name) else ("interpreted",)
