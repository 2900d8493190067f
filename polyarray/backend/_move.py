"""Moves one array to a backend and a device, sharing memory only where that is safe."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._errors import BackendError, ConversionError, PolyarrayError
from polyarray.backend import _dtypes
from polyarray.backend._default import host_backend
from polyarray.backend._devices import is_traced, place_of
from polyarray.backend._host import HOST
from polyarray.backend._interface import Backend
from polyarray.backend._kernels import kernel
from polyarray.backend._registry import owner, type_caches
from polyarray.backend._types import Array, DType, HostArray

viewers: dict[type, Callable[[Array], HostArray | None]] = {}
"""The `peek` of each class for which that has been a whole move to the host."""
type_caches.append(viewers)


def numeric_owner(leaf: Any) -> Backend | None:
    """Give the backend of a leaf that is an array, except for NumPy's strings and objects."""
    backend = owner(type(leaf))
    if backend is not None and backend.name == HOST and _is_text_or_objects(leaf):
        return None
    return backend


def _is_text_or_objects(leaf: Array) -> bool:
    return leaf.dtype.kind in "USTO"


def _traced_move(
    array: Array, target: Backend, device: Any = None, copy: bool | None = None
) -> Array:
    if owner(type(array)) is not target:
        array, copy = target.xp.asarray(array), True
    return target.to_device(array, device, bool(copy)) if copy or device is not None else array


def move(array: Array, target: Backend, device: Any = None, copy: bool | None = None) -> Array:
    """Give `array` in `target`. `device` is a result of `resolve_device`."""
    source = owner(type(array))
    assert source is not None
    if source is target or source.name == target.name:
        return _move_within(array, target, device, copy)
    if device is None and copy is not False and HOST in (target.name, source.name):
        host = kernel(source, "peek")(array)
        if host is not None and target.name == HOST:
            if not source.mutable:
                viewers[type(array)] = kernel(source, "peek")
            return _dtypes.private_copy(host, host.dtype) if copy or source.mutable else host
        if host is not None:
            return target.from_host(_stored_copy(host, target))
    _stored_dtype(_dtypes.dtype_of(array, source), target)
    place = place_of(array, source)
    if isinstance(place, str) and not place.startswith("cpu"):
        present = target.devices()
        if device is None:
            device = present.get(place, present.get(f"{place.partition(':')[0]}:0"))
        if device is not None and target.device_name(device) == place:
            result = _move_on_device(array, source, target, copy)
            if result is not None:
                return result
    return _move_within(_move_through_host(array, source, target, copy), target, device, copy, True)


def _move_within(
    array: Array, backend: Backend, device: Any, copy: bool | None, copied: bool = False
) -> Array:
    duplicate = bool(copy) and not copied
    if device is None and not duplicate:
        return array
    if copy is False and place_of(array, backend) != (backend.device_name(device) or device):
        raise _cannot_share("it would change device")
    try:
        return backend.to_device(array, device, duplicate)
    except PolyarrayError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        if device is None:
            raise
        raise BackendError(
            f"{backend.name} can't put this array on {device!r} ({str(error).partition(chr(10))[0]}"
            f"); its devices are {', '.join(backend.devices())}"
        ) from error


def _move_on_device(array: Array, source: Backend, target: Backend, copy: bool | None) -> Array:
    """Cross between frameworks without leaving an accelerator, or give `None`."""
    dtype = _dtypes.dtype_of(array, source)
    # The frameworks disagree on how DLPack spells the 8-bit floats.
    if target.narrow(dtype) != dtype or (dtype.itemsize == 1 and _dtypes.is_inexact(dtype)):
        return None
    if copy is False and target.mutable and not source.mutable:
        raise _cannot_share(f"{target.name} could write to its immutable memory")
    if copy or (copy is None and (source.mutable or target.mutable)):
        array = source.to_device(array, None, True)
    try:
        producer = source.to_dlpack(array)
        return None if producer is None else target.from_dlpack(producer)
    except Exception:  # Each framework refuses with errors of its own, and the host always serves.
        return None


def _move_through_host(array: Array, source: Backend, target: Backend, copy: bool | None) -> Array:
    host, is_view = _read(array, source)
    dtype = _stored_dtype(host.dtype, target)
    obstacle = _obstacle(host, dtype, target)
    if copy is False and host.size:
        if obstacle or not is_view:
            raise _cannot_share(obstacle or "its values are not in one block of host memory")
        result = target.from_host(host)
        if _dtypes.address(target.to_host(result)[0]) != _dtypes.address(host):
            raise _cannot_share(f"{target.name} copies arrays of this dtype and size")
        return result
    private = not is_view and host.flags.writeable
    frozen = not source.mutable and not copy
    if obstacle or not (private or frozen):
        host = _stored_copy(host, target)
    return target.from_host(host)


def _read(array: Array, source: Backend) -> tuple[HostArray, bool]:
    """Give the values in host memory and whether they are a view, which callers must not write."""
    if source.device(array) is None:
        raise ConversionError(
            f"a traced {source.name} array has no values to convert; convert it outside the "
            "traced function, or call the other framework through pa.bridge"
        )
    try:
        host, is_view = source.to_host(array)
    except PolyarrayError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ConversionError(f"{source.name} can't give this array's values: {error}") from error
    if is_view and not source.mutable and host.flags.writeable:
        host = host.view()
        host.flags.writeable = False
    return host, is_view


def host_values(value: Any) -> HostArray:
    """Give the values of any array or Python number, in memory that callers must not write."""
    source = owner(type(value))
    if source is None:
        try:
            return np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ConversionError(f"expected an array of numbers: {error}") from None
    _dtypes.dtype_of(value, source)
    return _read(value, source)[0]


def known_values(array: Array) -> HostArray | None:
    """Give an array's values for a check, unless it is traced or, like a meta tensor, has none."""
    try:
        return None if is_traced(array) else host_values(array)
    except ConversionError:
        return None


def adopt(host: HostArray, target: Backend, device: Any = None) -> Array:
    """Hand over host memory that nothing else holds."""
    if _obstacle(host, _stored_dtype(host.dtype, target), target):
        host = _stored_copy(host, target)
    return _move_within(target.from_host(host), target, device, None)


def adopt_aligned(host: HostArray, target: Backend) -> Array:
    """Do `adopt` for new memory that is in C order and has the target's alignment."""
    return target.from_host(host) if _is_stored(host.dtype, target) else adopt(host, target)


def stager(like: Array, target: Backend) -> Callable[[Array], HostArray]:
    """Give the way to the private copy that `Backend.jit_takes_host` asks for.

    It serves host arrays of the type and dtype of `like`, while the target's modes stay the same.
    """
    if type(like) is np.ndarray and _is_stored(like.dtype, target):
        return np.ndarray.copy
    dtype = target.narrow(_dtypes.native_order(like.dtype))
    if (type(like) is np.ndarray or isinstance(like, np.generic)) and _is_stored(dtype, target):
        fix = _narrowing_fix(like.dtype, target)
        return lambda array: _dtypes.private_copy(array, dtype, fix)
    return lambda array: _stored_copy(host_values(array), target)


def _stored_copy(host: HostArray, target: Backend) -> HostArray:
    """Give a private copy, in the dtype in which the target stores these values."""
    dtype = _stored_dtype(host.dtype, target)
    fix = "" if dtype is host.dtype else _narrowing_fix(host.dtype, target)
    return _dtypes.private_copy(host, dtype, fix)


def _is_stored(dtype: DType, target: Backend) -> bool:
    return (
        dtype.isnative and target.native_dtype(dtype) is not None and target.narrow(dtype) == dtype
    )


def native_variable(
    array: Array, backend: Backend, name: str | None, trainable: bool | None, like: Any = None
) -> Array:
    """Make the framework's variable from an array that nothing else holds.

    If `like` is a variable of the same framework, the new one is distributed as that is.
    """
    if not backend.variable_types:
        return array
    # A map may have left integers or a mask in a trainable Variable.
    trainable = bool(trainable) and _dtypes.is_inexact(backend.numpy_dtype(array.dtype))
    is_alike = isinstance(like, backend.variable_types)
    return backend.variable(array, trainable, name, like if is_alike else None)


def place_with(array: Array, backend: Backend, other: Array, shards: bool = True) -> Array:
    """Put one of the backend's arrays where another is, unless it is there or either is traced.

    A move commits an array to its device, and a committed one can't meet a sharded one.
    Without `shards`, it stays where it is if the other is sharded.
    """
    here, there = backend.device(array), backend.device(other)
    if here is None or there is None:
        return array
    is_there = here == there and (backend.is_committed(array) or not backend.is_committed(other))
    stays = is_there or not (shards or backend.device_name(there))
    return array if stays else move(array, backend, there)


def cast(
    value: Any, dtype: DType, target: Backend, device: Any = None, copy: bool | None = None
) -> Array:
    """Move an array or a Python number and give it `dtype`, refusing to lose more than rounding."""
    source = owner(type(value))
    if source is None:
        value, source = _from_python(value, dtype), host_backend()
    found = _dtypes.dtype_of(value, source)
    if found == dtype or found == target.narrow(dtype):
        return move(value, target, device, copy)
    _dtypes.check_cast(found, dtype)
    stored = _stored_dtype(dtype, target)
    if source is not target or source.name == HOST:
        host = _dtypes.private_copy(host_values(value), stored, _narrowing_fix(dtype, target))
        place = place_of(value, source)
        if device is None and isinstance(place, str) and not place.startswith("cpu"):
            device = target.devices().get(place)
        return adopt(host, target, device)
    if not _dtypes.holds_exactly(stored, found):
        if (values := known_values(value)) is not None:
            _dtypes.private_copy(values, stored)  # Only for its check of the range.
        elif not _dtypes.is_inexact(stored):
            raise ConversionError(
                f"can't check that traced {found} values fit in {stored}; cast them yourself"
            )
    return move(target.xp.astype(value, target.native_dtype(stored)), target, device)


def _from_python(value: Any, dtype: DType) -> HostArray:
    if type(value) is int and not -(2**63) <= value < 2**64 and _dtypes.is_inexact(dtype):
        value = float(value)
    host = host_values(value)
    if _dtypes.category(host.dtype) is None:
        what = "an integer beyond 64 bits" if type(value) is int else type(value).__name__
        raise ConversionError(f"expected numbers for {dtype}, found {what}")
    return host if host.size else host.astype(dtype)


def _stored_dtype(dtype: DType, target: Backend) -> DType:
    stored = target.narrow(_dtypes.native_order(dtype))
    if target.native_dtype(stored) is None:
        raise ConversionError(f"{target.name} has no dtype {dtype}; cast the array first")
    return stored


def _narrowing_fix(dtype: DType, target: Backend) -> str:
    if target.narrow(dtype) == dtype:
        return ""
    return f", to which {target.name} narrows {_name_of(dtype)}; {target.explain(dtype)}"


_name_of = functools.cache(str)  # NumPy takes longer to name a dtype than to copy a small array.


def _obstacle(host: HostArray, dtype: DType, target: Backend) -> str | None:
    """Say why `target` can't take this memory as it is. Some frameworks abort rather than say."""
    if target.name == HOST:
        return None
    if host.dtype != dtype:
        return f"{target.name} stores {host.dtype} as {dtype}"
    flags = host.flags
    if target.mutable and not flags.writeable:
        return f"{target.name} could write to its read-only memory"
    if min(host.strides, default=0) < 0:
        return "it has a negative stride"
    if not flags.c_contiguous and (
        not target.strided or any(stride % host.itemsize for stride in host.strides)
    ):
        return "it is not in C order"
    if not flags.aligned or (target.alignment > 1 and _dtypes.address(host) % target.alignment):
        return f"it is not aligned to {max(target.alignment, host.itemsize)} bytes"
    return None


def _cannot_share(reason: str) -> ConversionError:
    return ConversionError(f"can't share this array's memory, because {reason}; use copy=None")


def constant(host: HostArray, backend: Backend, other: Array) -> Array:
    """Give host values as an array that can meet `other`, which may be traced."""
    if backend.name == HOST:
        return host
    array = move(host, backend)
    if not is_traced(other):
        return place_with(array, backend, other)
    # A traced array is on no device, but some frameworks already say where it will be.
    device = getattr(other, "device", None)
    return backend.to_device(array, device, False) if device else array
