"""Compiles the hot path, if there is a C compiler. Everything else is in pyproject.toml."""

import os
import runpy
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = runpy.run_path("autotape/support/native.py", run_name="setup")
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # C types are in the .pxd files, so the source needs no Cython.
    "auto_pickle": False,
    "nonecheck": True,
}


class BuildAllOrNone(build_ext):
    """The modules share C structures, so they are used only if the stamp says all were built."""

    def run(self) -> None:
        stamp = Path("." if self.inplace else self.build_lib, "autotape", NATIVE["STAMP"])
        stamp.unlink(missing_ok=True)
        self.parallel = self.parallel or os.cpu_count()
        self._built = 0
        super().run()
        if self._built == len(self.extensions):
            stamp.write_text(NATIVE["fingerprint"]())

    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "unix":
            extension.extra_compile_args = ["-O2", "-g0", "-w"]  # Quicker than Python's own flags
        super().build_extension(extension)
        self._built += 1


sources = [Extension(name, [name.replace(".", "/") + ".py"]) for name in NATIVE["MODULES"]]
extensions = cythonize(sources, build_dir="build", compiler_directives=DIRECTIVES, quiet=True)
for extension in extensions:
    extension.optional = True
setup(ext_modules=extensions, cmdclass={"build_ext": BuildAllOrNone})
