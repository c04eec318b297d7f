"""The compiled core's source files. `setup.py` reads this file too, so it stands alone."""

import zlib
from pathlib import Path

_FOLDER = Path(__file__).parent
MAIN = _FOLDER / "_native.pyx"
INCLUDED = sorted((_FOLDER / "native").rglob("*.pxi"))
IN_C = sorted((_FOLDER / "vectors").glob("*.[ch]"))


def checksum() -> int:
    """Changes with the sources, so that an edit in a checkout is never hidden by an old build."""
    return zlib.crc32(b"".join(path.read_bytes() for path in [MAIN, *INCLUDED, *IN_C]))
