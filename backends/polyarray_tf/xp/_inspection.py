"""The standard's inspection chapter."""

from __future__ import annotations

import tensorflow as tf

from ._data_types import isdtype
from ._devices import device_names, on
from ._dtypes import ALL, DEFAULTS, HALF, DType


class Info:
    """What this namespace offers."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features of the standard that are present."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 254}

    def default_device(self) -> str:
        """Where an operation runs if no device is named."""
        with tf.init_scope():  # A traced tensor has no device yet.
            return str(tf.fill([1], 1.0).device)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        """The dtypes of new arrays, which are the same on every device."""
        with on(device):
            return {
                "real floating": DEFAULTS[float],
                "complex floating": DEFAULTS[complex],
                "integral": DEFAULTS[int],
                "indexing": tf.int64,
            }

    def devices(self) -> list[str]:
        """Every device, spelled as a tensor's `.device` spells it."""
        return device_names()

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name; it allows no others here, so not the 16-bit floats."""
        with on(device):
            return {
                dtype.name: dtype
                for dtype in ALL
                if dtype not in HALF and (kind is None or isdtype(dtype, kind))
            }


def __array_namespace_info__() -> Info:
    """Describe the namespace's capabilities, devices and dtypes."""
    return Info()
