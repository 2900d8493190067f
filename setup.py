"""Builds the optional C accelerator. Everything else is declared in setup.cfg."""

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
        )
    ]
)
