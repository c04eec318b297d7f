"""Named arrays in a safetensors file, with checksums. docs/models.md has the format."""

import json
import os
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import DataLossError, UnimplementedError

_VERSION_KEY, _VERSION = "autotape.format", "1"
_ENTRIES_KEY = "autotape.entries"
_ARRAYS_KEY = "autotape.arrays"  # Earlier releases saved no arrays, and nothing in a closure.
_FLOAT8 = {  # safetensors has these, but cannot give them to NumPy.
    "F8_E4M3": jnp.float8_e4m3fn,
    "F8_E4M3FNUZ": jnp.float8_e4m3fnuz,
    "F8_E5M2": jnp.float8_e5m2,
    "F8_E5M2FNUZ": jnp.float8_e5m2fnuz,
    "F8_E8M0": jnp.float8_e8m0fnu,
}
_NATIVE_FLOATS = ("float16", "bfloat16", "float32", "float64")


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError as error:
        raise ImportError(
            'at.save and at.restore need the safetensors library: pip install "autotape[save]".'
        ) from error
    return safetensors


def _storable(array: np.ndarray) -> np.ndarray:
    """The same bytes, in a dtype that safetensors has."""
    array = np.asarray(array, order="C")
    if array.dtype.kind == "c":
        return array[..., None].view(array.real.dtype)
    if array.dtype.kind in "biu" or array.dtype.name in _NATIVE_FLOATS:
        return array
    return array.view(f"u{array.itemsize}")


def _checksum(stored: np.ndarray) -> int:
    layout = f"{stored.dtype.name}{list(stored.shape)}".encode()
    return zlib.crc32(stored.reshape(-1).view(np.uint8).data, zlib.crc32(layout))


def write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Replaces the file in one step, once the new one is whole and on the disk."""
    stored = {name: _storable(array) for name, array in arrays.items()}
    entries = {
        name: {"dtype": arrays[name].dtype.name, "crc32": _checksum(array)}
        for name, array in stored.items()
    }
    metadata = {_VERSION_KEY: _VERSION, _ENTRIES_KEY: json.dumps(entries), _ARRAYS_KEY: "1"}
    content = _safetensors().numpy.save(stored, metadata)
    path = path.resolve()  # A link keeps pointing to the file.
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder is missing. Create it first.")
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(temporary, "xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: Path) -> tuple[dict[str, np.ndarray], bool]:
    """The file's entries, and whether its writer saved arrays and searched closures.

    One from another program has no checksums, and is taken as it is.
    """
    library = _safetensors()
    path.open("rb").close()  # For Python's own error, which names the path
    try:
        with library.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            stored = _entries_of(path, file)
    except library.SafetensorError as error:
        cut = _first_cut_entry(path)
        cause = f"the entry {cut!r} is cut short" if cut else f"it is not safetensors ({error})"
        raise _damaged(path, cause) from None
    if not metadata.keys() & {_VERSION_KEY, _ENTRIES_KEY}:
        return stored, False
    if (version := metadata.get(_VERSION_KEY)) != _VERSION:
        raise UnimplementedError(
            f"{path} has format version {version}, but this autotape reads version {_VERSION}. "
            "Upgrade autotape."
        )
    try:
        entries = {
            name: (np.dtype(entry["dtype"]), entry["crc32"])
            for name, entry in json.loads(metadata[_ENTRIES_KEY]).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _damaged(path, f"its metadata {_ENTRIES_KEY!r} is unreadable") from None
    if strays := sorted(entries.keys() ^ stored.keys()):
        raise _damaged(path, f"it lacks the data or the checksum of the entry {strays[0]!r}")
    arrays = {name: _as_saved(path, name, stored[name], *entries[name]) for name in stored}
    return arrays, _ARRAYS_KEY in metadata


def _entries_of(path: Path, file: Any) -> dict[str, np.ndarray]:
    codes = {name: file.get_slice(name).get_dtype() for name in file.keys()}
    stored = {}
    if _FLOAT8.keys() & codes.values():
        stored = {
            name: np.frombuffer(entry["data"], _FLOAT8[codes[name]]).reshape(entry["shape"])
            for name, entry in _safetensors().deserialize(path.read_bytes())
            if codes[name] in _FLOAT8
        }
    for name in codes.keys() - stored.keys():
        try:
            stored[name] = file.get_tensor(name)
        except (AttributeError, TypeError):
            raise UnimplementedError(
                f"{path} has the entry {name!r} in the dtype {codes[name]}, which autotape cannot "
                "read. Convert it to a wider dtype with the program that wrote it."
            ) from None
    return stored


def _as_saved(path: Path, name: str, stored: np.ndarray, dtype: np.dtype, crc: int) -> np.ndarray:
    if _checksum(stored) != crc or _storable(np.zeros((), dtype)).dtype != stored.dtype:
        raise _damaged(path, f"the entry {name!r} does not match its checksum")
    return stored.view(dtype)[..., 0] if dtype.kind == "c" else stored.view(dtype)


def _first_cut_entry(path: Path) -> str | None:
    """safetensors refuses a truncated file without saying which entry it ends in."""
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length) if length < size else b"")
        header.pop("__metadata__", None)
        ends = [(entry["data_offsets"][1], name) for name, entry in header.items()]
        return min((end, name) for end, name in ends if 8 + length + end > size)[1]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _damaged(path: Path, cause: str) -> Exception:
    return DataLossError(f"{path} is damaged: {cause}. Nothing was restored. Use another copy.")
