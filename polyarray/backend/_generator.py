"""Faster ways to the bits of `polyarray.random`."""


class Generator:
    """Optional."""
