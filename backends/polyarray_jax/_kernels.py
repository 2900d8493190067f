"""The framework's own kernels for `polyarray.ops`."""

from polyarray.backend import Kernels


class JaxKernels(Kernels):
    pass
