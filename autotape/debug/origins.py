"""Which of the user's lines led to an op."""

import weakref
from typing import NamedTuple

from autotape.runtime.hot_path import Node
from autotape.support.location import Site, line_of


class Origin(NamedTuple):
    site: Site | None
    gradient_of: tuple[str, ...] = ()  # The ops whose rules called it, the innermost first

    def __str__(self) -> str:
        parts = "".join(f"in the gradient of {name}, " for name in self.gradient_of)
        if self.site is None:
            return f"{parts}recorded before detect_anomalies began"
        return f"{parts}called at {line_of(self.site)}"


UNKNOWN_ORIGIN = Origin(None)
# Known for ops that cut gradients, and for all ops that were recorded while anomalies were detected
node_origins: weakref.WeakKeyDictionary[Node, Origin] = weakref.WeakKeyDictionary()
