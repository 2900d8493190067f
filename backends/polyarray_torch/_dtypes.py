"""Pairs torch's dtypes with NumPy's."""

import ml_dtypes
import numpy as np
import torch

from polyarray.backend import Array, HostArray

_STANDARD = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
_EXTRA = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"

# torch and NumPy exchange none of the extra dtypes, so those cross as integers of the same width.
EXTRA_DTYPES = {getattr(torch, n): np.dtype(getattr(ml_dtypes, n)) for n in _EXTRA.split()}
TO_NUMPY = {
    **{getattr(torch, n): np.dtype(n) for n in [*_STANDARD.split(), "complex64", "complex128"]},
    **EXTRA_DTYPES,
}
FROM_NUMPY = {dtype: native for native, dtype in TO_NUMPY.items()}
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
"""What stands in for each dtype that few kernels take."""


def from_host(host: HostArray) -> Array:
    native = FROM_NUMPY[host.dtype]
    if native in EXTRA_DTYPES:
        return torch.from_numpy(host.view(f"i{host.itemsize}")).view(native)
    # On Linux, torch refuses `ulonglong`, which NumPy holds equal to `uint64`.
    return torch.from_numpy(host.view(np.uint64) if native is torch.uint64 else host)


def is_inexact(array: Array) -> bool:
    return bool(array.is_floating_point() or array.is_complex())
