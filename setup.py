"""Builds the optional C extensions. Everything else is declared in setup.cfg."""

import sys
from glob import glob

import numpy
from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "polyarray._tree._accelerator",
            sources=sorted(glob("polyarray/_tree/c/*.c")),
            depends=glob("polyarray/_tree/c/*.h"),
            include_dirs=[numpy.get_include()],
            optional=True,
        ),
        Extension(
            "polyarray.random._kernel",
            sources=["polyarray/random/_kernel.c"],
            include_dirs=[numpy.get_include()],
            # The loops need vectorizing, and a fused multiply-add would round differently by CPU.
            extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-ffp-contract=off"],
            optional=True,
        ),
    ]
)
