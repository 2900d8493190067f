"""Faster ways to the bits of `polyarray.random`."""

from polyarray.backend import Generator


class JaxGenerator(Generator):
    pass
