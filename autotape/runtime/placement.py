"""The op that moves a value to another device."""

from collections.abc import Sequence

from autotape.runtime.op import Attrs, Op
from autotape.runtime.spec import Spec


class _ToDevice(Op):
    """Its kernel does nothing: a program first moves its inputs to the device that it runs on."""

    def placement(self, specs: Sequence[Spec], attrs: Attrs) -> object:
        return attrs["device"]


TO_DEVICE = _ToDevice("ToDevice", lambda x, *, device: x)
