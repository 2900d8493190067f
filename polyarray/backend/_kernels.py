"""The framework's own kernels for `polyarray.ops`."""


class Kernels:
    """The framework's own kernels for `polyarray.ops`."""
