"""Which of the user's lines led to an op.

It is the label of a node that cuts gradients, or that was recorded while anomalies were detected.
"""

from typing import NamedTuple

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
