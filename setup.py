"""Builds the optional C accelerator. Everything else is declared in setup.cfg."""

from glob import glob

import numpy
from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "polyarray.nest._accelerator",
            sources=sorted(glob("polyarray/nest/c/*.c")),
            depends=glob("polyarray/nest/c/*.h"),
            include_dirs=[numpy.get_include()],
            optional=True,
        )
    ]
)
