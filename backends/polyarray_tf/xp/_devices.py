"""Places tensors on devices that exist."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import tensorflow as tf

from ._dtypes import Array

_FIELDS = ("job", "replica", "task", "device_type", "device_index")


def device_names() -> list[str]:
    """Every device, spelled as a tensor's `.device` spells it."""
    local = tf.DeviceSpec(job="localhost", replica=0, task=0)
    return [
        local.make_merged_spec(tf.DeviceSpec.from_string(device.name)).to_string()
        for device in tf.config.list_logical_devices()
    ]


@functools.cache
def resolve(device: str) -> str:
    """The full name of a device. TensorFlow itself would use CPU:0 in place of an absent one."""
    if not isinstance(device, str):
        raise TypeError(f"device must be a string such as 'CPU:0', found {type(device).__name__}")
    names = device_names()
    with contextlib.suppress(ValueError):  # A name that doesn't parse gets the same message.
        wanted = tf.DeviceSpec.from_string(device)
        for name in names:
            found = tf.DeviceSpec.from_string(name)
            if all(getattr(wanted, field) in (None, getattr(found, field)) for field in _FIELDS):
                return name
    raise ValueError(f"there is no device {device!r}; choose from {', '.join(names)}")


def on(device: str | None) -> Any:
    """A context that runs operations on `device`. A traced tensor's `.device` is often empty."""
    if device is None or device == "":
        return contextlib.nullcontext()
    return tf.device(resolve(device))


def move(x: Array, device: str | None) -> Array:
    """`x` on `device`, or where it is if none is named."""
    if device is None or device == x.device:
        return x
    with on(device):
        return tf.identity(x)  # Converting a tensor under tf.device doesn't move it.


def beside(result: Array, x: Array) -> Array:
    """`result` on the device of `x`: an operation doesn't follow its inputs."""
    if tf.is_symbolic_tensor(result) or result.device == x.device:
        return result
    with tf.device(x.device):
        return tf.identity(result)
