"""A polyarray backend for array-api-strict, the reference implementation of the Array API."""

from typing import Any

import array_api_strict as xp
import numpy as np

import polyarray as pa
from polyarray.backend import Array, DType, HostArray

_INFO = xp.__array_namespace_info__()
_CPU = _INFO.default_device()
_FROM_NUMPY = {np.dtype(name): native for name, native in _INFO.dtypes().items()}


class StrictBackend(pa.Backend):
    name = "array_api_strict"
    xp = xp
    strided = True

    def is_array_type(self, cls: type) -> bool:
        return cls is type(xp.empty(()))

    def numpy_dtype(self, native: Any) -> DType | None:
        if type(native) is not type(xp.float32):
            return None
        return next(dtype for dtype, known in _FROM_NUMPY.items() if known == native)

    def native_dtype(self, dtype: DType) -> Any:
        return _FROM_NUMPY.get(dtype)

    def to_host(self, array: Array) -> tuple[HostArray, bool]:
        return np.from_dlpack(array.to_device(_CPU)), array.device == _CPU

    def from_host(self, host: HostArray) -> Array:
        return xp.asarray(host)

    def devices(self) -> dict[str, Any]:
        # The library simulates further devices, and arrays on different ones can't meet.
        simulated = [xp.Device("device1"), xp.Device("device2")]
        return {"cpu:0": _CPU, **{f"sim:{i}": device for i, device in enumerate(simulated)}}

    def device(self, array: Array) -> Any:
        return array.device

    def to_device(self, array: Array, device: Any, copy: bool) -> Array:
        moved = array if device is None else array.to_device(device)
        return xp.asarray(moved, copy=True, device=moved.device) if copy else moved
