"""The two creation functions that take other libraries' data."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ._data_types import astype
from ._devices import move, on, resolve
from ._dtypes import DEFAULTS, Array, DType, level, promote_dtypes
from ._operands import cast, from_numpy, is_native, promote, tensor

_NEEDS_COPY = (
    "copy=False can't be met: only a tensor that keeps its dtype and device needs no copy; "
    "pass copy=None"
)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: str | None = None, copy: bool | None = None
) -> Array:
    """Make a tensor from an array, a number, a buffer or nested sequences of these.

    Anything but a tensor is copied, so a later write to `obj` never shows in the result.
    """
    dtype = None if dtype is None else tf.as_dtype(dtype)
    if isinstance(obj, tf.Tensor):
        target = resolve(device) if device else device
        dtype = obj.dtype if dtype is None else dtype
        if copy is False and (dtype != obj.dtype or (target and obj.device not in ("", target))):
            raise ValueError(_NEEDS_COPY)
        return astype(obj, dtype, copy=bool(copy), device=target)
    if copy is False:
        raise ValueError(_NEEDS_COPY)
    if device is None:
        return _convert(obj, dtype)
    with on(device):
        return move(_convert(obj, dtype), device)


def from_dlpack(x: object, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """Make a tensor from an array that supports DLPack, by copying unless it is a tensor."""
    if is_native(x):
        level(tensor(x).dtype)  # Refuses strings and resources, which DLPack can't describe.
        return asarray(x, device=device, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"{type(x).__name__} has no __dlpack__ method; use asarray")
    if copy is False:
        raise ValueError(_NEEDS_COPY)
    return asarray(_read_dlpack(x), device=device)


def _convert(obj: Any, dtype: DType | None) -> Array:
    if type(obj) in DEFAULTS:
        own = DEFAULTS[type(obj)] if dtype is None else dtype
        return tf.constant(np.array(obj, own.as_numpy_dtype))
    if type(obj) is np.ndarray or is_native(obj):
        result = tensor(obj)
    elif isinstance(obj, list | tuple | range):
        result = _from_sequence(obj, dtype)
    else:
        exports = hasattr(obj, "__dlpack__") and not isinstance(obj, np.ndarray)
        result = from_numpy(_read_array(obj) if exports else np.asanyarray(obj))
    return result if dtype is None else cast(result, dtype)


def _from_sequence(obj: Any, dtype: DType | None) -> Array:
    leaves = tf.nest.flatten(list(obj) if isinstance(obj, range) else obj)
    types = set(map(type, leaves))
    if types <= DEFAULTS.keys():
        if dtype is None:
            dtype = promote_dtypes([DEFAULTS[each] for each in types or {float}])
        return from_numpy(np.array(obj, dtype.as_numpy_dtype))
    if not any(map(is_native, leaves)):
        return from_numpy(np.array(obj))
    # Stacking keeps the gradient, and works while tracing, where NumPy can't read a tensor.
    leaves = promote(leaves) if dtype is None else [_convert(leaf, dtype) for leaf in leaves]
    return tf.convert_to_tensor(tf.nest.pack_sequence_as(obj, leaves))


def _read_array(x: Any) -> Any:
    # JAX's `__array__` gathers a sharded array, for which it refuses DLPack.
    if hasattr(x, "__array__") and not hasattr(x, "resolve_neg"):
        return np.asarray(x)
    return _read_dlpack(x)


def _read_dlpack(x: Any) -> Any:
    """View `x` through NumPy: TensorFlow's importer aborts on memory not aligned to 64 bytes."""
    if isinstance(x, np.ndarray):
        return x
    is_bfloat16 = str(getattr(x, "dtype", "")).endswith("bfloat16")  # NumPy's importer lacks it.
    if hasattr(x, "resolve_neg"):
        # PyTorch keeps a pending negation or conjugation in a flag that DLPack doesn't carry.
        x = x.resolve_conj().resolve_neg().cpu()
        if is_bfloat16:
            return np.from_dlpack(x.float()).astype(tf.bfloat16.as_numpy_dtype)
    if is_bfloat16 or x.__dlpack_device__()[0] != 1:  # DLPack numbers the host 1.
        return np.asarray(x)
    return np.from_dlpack(x)
