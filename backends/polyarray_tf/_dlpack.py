"""Offers a tensor to other frameworks by the DLPack protocol."""

from typing import Any

import tensorflow as tf

from polyarray.backend import Array

_CPU, _CUDA, _ROCM = 1, 2, 10  # DLPack's numbers for kinds of device.


class Producer:
    """Stands in for a tensor, which has no `__dlpack__` in 2.19, and later refuses a stream."""

    def __init__(self, tensor: Array) -> None:
        self._tensor = tensor

    def __dlpack__(self, *, stream: Any = None) -> Any:
        # This waits for the device, so the memory is ready on any stream.
        return tf.experimental.dlpack.to_dlpack(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        place = tf.DeviceSpec.from_string(self._tensor.backing_device)
        if place.device_type == "CPU":
            return _CPU, 0
        return _ROCM if tf.test.is_built_with_rocm() else _CUDA, place.device_index
