"""Single MLX arrays: their dtypes and their values."""

from typing import Any

import ml_dtypes
import mlx.core as mx
import numpy as np

from polyarray import ConversionError
from polyarray.backend import Array, HostArray
from polyarray_mlx._tracing import read

_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NUMBERS += ["float16", "float32", "float64", "complex64"]
NATIVE = {np.dtype(name): getattr(mx, name) for name in _NUMBERS}
NATIVE |= {np.dtype(bool): mx.bool_, np.dtype(ml_dtypes.bfloat16): mx.bfloat16}
NUMPYS = {native: dtype for dtype, native in NATIVE.items()}


def is_inexact(array: Array) -> bool:
    return bool(mx.issubdtype(array.dtype, mx.inexact))


def is_half(array: Array) -> bool:
    return array.dtype in (mx.float16, mx.bfloat16)


def aliases(arrays: list[Array]) -> list[Array]:
    """Give new objects for the same values. `x += 1` and `x[0] = 1` change only the object."""
    return [array.astype(array.dtype) for array in arrays]


def to_host(array: Array, what: str = "a conversion") -> HostArray:
    # A view keeps the object alive and not its memory, so it needs an object that nobody writes.
    own = array.view(mx.uint16) if array.dtype == mx.bfloat16 else array.astype(array.dtype)
    host: HostArray = read(lambda: np.asarray(own), what).view(NUMPYS[array.dtype])
    host.flags.writeable = False
    return host


def from_host(host: Any) -> Array:
    """Copy a NumPy array. Unless it is told the dtype, MLX makes float64 into float32."""
    dtype = host.dtype if host.dtype.isnative else host.dtype.newbyteorder("=")
    if dtype not in NATIVE:
        raise ConversionError(f"mlx has no dtype {dtype}; cast the array first")
    return mx.array(np.asarray(host, dtype), NATIVE[dtype])
