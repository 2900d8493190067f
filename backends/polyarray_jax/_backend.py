"""Arrays, devices and transforms in JAX."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from polyarray.backend import (
    CUTS_A_GRADIENT,
    NEEDS_A_VALUE,
    Array,
    DType,
    FlatFunction,
    HostArray,
    Options,
    Program,
    Spec,
)
from polyarray_jax._derivatives import JaxDerivatives
from polyarray_jax._distributed import connect
from polyarray_jax._export import exported, trace
from polyarray_jax._foreign import call_foreign
from polyarray_jax._generator import JaxGenerator
from polyarray_jax._kernels import JaxKernels
from polyarray_jax._loops import JaxLoops, live_rows, only_if
from polyarray_jax._models import JaxModels
from polyarray_jax._namespace import namespace
from polyarray_jax._nest import JaxNest
from polyarray_jax._placeholders import placeholder
from polyarray_jax._private import put_whole
from polyarray_jax._rows import JaxRows, put_on, write
from polyarray_jax._syntax import mended
from polyarray_jax._transfers import peek, takes_host


class _Kernels(JaxKernels, JaxRows, JaxGenerator):
    peek = staticmethod(peek)

    def split(self, vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        with _staying_with(vector):
            return list(_split(vector, tuple(shapes)))

    def on_one_device(self, arrays: list[Array]) -> bool:
        if isinstance(arrays[0], jax.core.Tracer) or len(arrays[0].sharding.device_set) > 1:
            return False
        shardings = [array.sharding for array in arrays]
        return shardings.count(shardings[0]) == len(shardings)


class JaxBackend(JaxLoops, JaxDerivatives):
    name = "jax"
    models = JaxModels()
    xp = namespace
    nest = JaxNest()
    mutable = False
    kernels = _Kernels()
    alignment = 64
    placeholder_types = (jax.ShapeDtypeStruct,)

    connect = staticmethod(connect)
    call_foreign = staticmethod(call_foreign)

    @property
    def jit_takes_host(self) -> bool:  # type: ignore[override]
        return takes_host()

    def is_array_type(self, cls: type) -> bool:
        return issubclass(cls, (jax.Array, jax.core.Tracer))

    def numpy_dtype(self, native: Any) -> DType | None:
        return native if isinstance(native, np.dtype) else None

    def native_dtype(self, dtype: DType) -> Any:
        return dtype if _is_supported(dtype) else None

    def narrow(self, dtype: DType) -> DType:
        narrowed: DType = jax.dtypes.canonicalize_dtype(dtype)
        return narrowed

    def to_host(self, array: Array) -> tuple[HostArray, bool]:
        devices = array.sharding.device_set
        is_view = len(devices) == 1 and next(iter(devices)).platform == "cpu"
        return np.asarray(array), is_view

    def from_host(self, host: HostArray) -> Array:
        cpu = _devices().get("cpu:0")
        if cpu is not None and takes_host() and jax.sharding.get_abstract_mesh().empty:
            return put_whole(_array_type(host.shape, host.dtype), _whole_on(cpu), host, cpu)
        # Naming a device would commit the array to it, and it could then meet no other device's.
        with jax.default_device(cpu):
            return jax.device_put(host)

    def to_dlpack(self, array: Array) -> Any:
        return array.block_until_ready()

    def is_size(self, value: Any) -> bool:
        return bool(jax.export.is_symbolic_dim(value))

    def explain(self, subject: DType | type | Exception) -> str | None:
        if isinstance(subject, np.dtype):
            return "set JAX_ENABLE_X64=1 or call jax.config.update('jax_enable_x64', True)"
        if isinstance(subject, type):
            return "read it with ref[...]" if issubclass(subject, getattr(jax, "Ref", ())) else None
        is_number = type(subject) is jax.errors.ConcretizationTypeError and any(
            way in str(subject) for way in ("`float`", "`complex`", "item()", "tolist()")
        )
        if is_number or isinstance(subject, jax.errors.TracerArrayConversionError):
            return CUTS_A_GRADIENT
        return NEEDS_A_VALUE if isinstance(subject, jax.errors.TracerBoolConversionError) else None

    def assign(self, arrays: list[Array], values: list[Any], at: Array = None) -> list[Array]:
        return write(arrays, values, at)

    def devices(self) -> dict[str, Any]:
        return dict(_devices())

    def device(self, array: Array) -> Any:
        if isinstance(array, jax.core.Tracer):
            return None
        sharding = array.sharding
        return next(iter(sharding.device_set)) if len(sharding.device_set) == 1 else sharding

    def is_committed(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer) and array.committed

    def to_device(self, array: Array, device: Any, copy: bool) -> Array:
        if copy:
            with _staying_with(array):
                array = jnp.copy(array)
        if device is not None and not (self.is_committed(array) and array.device == device):
            if isinstance(device, jax.Device) and _is_sharded(array):
                # Put straight on one device, an array would keep the explicit axes in its type.
                array = np.asarray(array)
            array = put_on(array, device)
        # Copies are asynchronous, and the source may be a view of memory that is about to change.
        return jax.block_until_ready(array) if copy else array

    def placeholders(self, specs: list[Spec]) -> list[Any]:
        return [placeholder(spec) for spec in specs]

    def modes(self) -> Hashable:
        return jax.config.jax_enable_x64, jax.config.jax_transfer_guard_host_to_device

    def jit(self, fn: FlatFunction, options: Options) -> FlatFunction:
        def traced(*arrays: Array) -> list[Array]:
            # Under `jax.disable_jit`, NumPy arrays arrive as they are.
            return mended(fn)([self.from_host(x) if type(x) is np.ndarray else x for x in arrays])

        # Host arrays go where the others are, even if the function uses none of those.
        plain, with_hosts = jax.jit(traced), jax.jit(traced, keep_unused=True)
        in_a_branch = jax.jit(lambda live, arrays: only_if(live, lambda xs: traced(*xs))(arrays))

        def run(arrays: list[Array]) -> list[Array]:
            if (live := live_rows.get()) is not None:
                return list(in_a_branch(live, arrays))
            # Data mostly comes last, after the weights.
            has_host = arrays and (
                type(arrays[-1]) is np.ndarray or np.ndarray in map(type, arrays)
            )
            outputs: list[Array] = (with_hosts if has_host else plain)(*arrays)
            return outputs

        return run

    def vmap(
        self, fn: FlatFunction, arrays: list[Array], axes: list[int | None], options: Options
    ) -> list[Array]:
        return list(jax.vmap(mended(fn), in_axes=(axes,))(arrays))

    def trace(self, fn: FlatFunction, specs: list[Spec], options: Options) -> FlatFunction:
        return trace(mended(fn), self.placeholders(specs))

    def export(self, program: Program) -> tuple[Callable[[Path], object], None]:
        arguments = program.arguments(self.placeholders(program.specs))
        content = exported(program.fn, *arguments).serialize()
        return (lambda path: path.write_bytes(content)), None


def _staying_with(array: Array) -> contextlib.AbstractContextManager[Any]:
    """Keep work on an uncommitted array from going to the default device, such as a GPU."""
    is_free = not (isinstance(array, jax.core.Tracer) or array.committed)
    return jax.default_device(array.device) if is_free else contextlib.nullcontext()


@functools.cache
def _devices() -> dict[str, Any]:
    found = list(jax.local_devices())
    platforms = jax.config.jax_platforms
    if found[0].platform != "cpu" and (not platforms or "cpu" in platforms):
        found = [*jax.local_devices(backend="cpu"), *found]
    return {
        f"{platform}:{index}": device
        for platform, devices in itertools.groupby(found, lambda device: device.platform)
        for index, device in enumerate(devices)
    }


_array_type = functools.lru_cache(1024)(jax.core.ShapedArray)
_whole_on = functools.cache(
    getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
)


@functools.cache
def _is_supported(dtype: DType) -> bool:
    numeric = dtype == np.bool_ or jnp.issubdtype(dtype, jnp.number)
    return bool(numeric and hasattr(jnp, dtype.name))


def _is_sharded(array: Array) -> bool:
    return not isinstance(array, jax.core.Tracer) and isinstance(array.sharding, jax.NamedSharding)


def _split_eagerly(vector: Array, shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
    pieces = jax.lax.split(vector, [math.prod(shape) for shape in shapes])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes)]


_split = jax.jit(_split_eagerly, static_argnums=1)
