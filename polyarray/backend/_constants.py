"""Brings host values into a computation, and reads those that it already has."""

from polyarray._errors import ConversionError
from polyarray.backend._interface import Array, Backend, HostArray
from polyarray.backend._move import host_values, move, place_with


def constant(host: HostArray, backend: Backend, other: Array) -> Array:
    """Give host values as an array that can meet `other`, which may be traced."""
    if backend.is_host:
        return host
    array = move(host, backend)
    if not backend.is_traced(other):
        return place_with(array, backend, other)
    # A traced array is on no device, but some frameworks already say where it will be.
    device = getattr(other, "device", None)
    return backend.to_device(array, device, False) if device else array


def known_values(array: Array, backend: Backend) -> HostArray | None:
    """Give an array's values for a check, unless it is traced or, like a meta tensor, has none."""
    try:
        return None if backend.is_traced(array) else host_values(array)
    except ConversionError:
        return None
