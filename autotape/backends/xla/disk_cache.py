"""Keeps compiled programs on disk, through JAX's persistent cache."""

import os
import pathlib
import tempfile

import jax
from jax.experimental.compilation_cache import compilation_cache

from autotape.errors import InvalidArgumentError


def cache_compilations(folder: str | os.PathLike[str]) -> None:
    """Keeps all that XLA compiles from now on in `folder`, so that a later process loads it.

    This sets JAX's persistent cache, and so applies to the process's other JAX code too. The folder
    holds machine code: use one that nobody else can write to. It is never cleaned up.
    """
    try:
        if not os.fspath(folder):
            raise ValueError("the path is empty")
        path = pathlib.Path(folder).expanduser().resolve()
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except (TypeError, ValueError, OSError) as error:
        raise InvalidArgumentError(
            f"cache_compilations cannot use {folder!r}: {error}. Give the path of a folder that "
            "you can write to."
        ) from error
    compilation_cache.reset_cache()  # JAX picks its folder at the first compilation.
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
