"""Compiles the core, if there is a C compiler. Everything else is in pyproject.toml."""

import glob
import runpy

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = runpy.run_path("autotape/core/sources.py")


class BuildCore(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "unix":  # -O3 takes twice as long, and is no quicker.
            extension.extra_compile_args += ["-O2", "-ftree-vectorize", "-fno-strict-aliasing"]
            extension.extra_compile_args += ["-fvisibility=hidden", "-Wno-psabi"]
            # Cython's error paths make small functions look too large to inline.
            limits = "max-inline-insns-single=600 inline-unit-growth=150 large-function-growth=300"
            extension.extra_compile_args += [f"--param={limit}" for limit in limits.split()]
            extension.extra_compile_args += [] if self.debug else ["-g0"]
        super().build_extension(extension)


core = Extension(
    "autotape.core._native",
    ["autotape/core/_native.pyx", *sorted(glob.glob("autotape/core/vectors/*.c"))],
    include_dirs=[numpy.get_include(), "autotape/core/vectors"],
    define_macros=[
        ("SOURCE_CHECKSUM", f"{SOURCES['checksum']()}UL"),
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ],
)
(core,) = cythonize([core], build_dir="build", quiet=True)
core.optional = True
setup(ext_modules=[core], cmdclass={"build_ext": BuildCore})
