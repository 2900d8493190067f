"""Arrays, variables, devices and placeholders in TensorFlow."""

import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from polyarray.backend import (
    NEEDS_A_VALUE,
    Array,
    DType,
    FlatFunction,
    HostArray,
    Options,
    Program,
    Spec,
)
from polyarray_tf import _foreign, _mapping, _transforms, xp
from polyarray_tf._adapter import Adapter
from polyarray_tf._custom import TensorFlowDerivatives
from polyarray_tf._distributed import connect
from polyarray_tf._dlpack import Producer
from polyarray_tf._export import saved_model
from polyarray_tf._generator import TensorFlowGenerator
from polyarray_tf._kernels import TensorFlowKernels
from polyarray_tf._kinds import is_dense, is_eager
from polyarray_tf._loops import TensorFlowLoops
from polyarray_tf._models import TensorFlowModels
from polyarray_tf._nest import TensorFlowNest
from polyarray_tf._reading import is_differentiated
from polyarray_tf._rows import TensorFlowRows, duplicate, write
from polyarray_tf.xp._recording import may_be_recorded

_STANDARD = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
_NO_DLPACK = [
    np.dtype(getattr(ml_dtypes, n)) for n in ("float8_e4m3fn", "float8_e5m2", "int4", "uint4")
]
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_FROM_NUMPY = {
    dtype: tf.as_dtype(dtype)
    for dtype in map(
        np.dtype, [*_STANDARD.split(), "complex64", "complex128", _BFLOAT16, *_NO_DLPACK]
    )
}
_TO_NUMPY = {native: dtype for dtype, native in _FROM_NUMPY.items()} | {tf.string: np.dtype(object)}
_BY_NAME = {dtype.name: dtype for dtype in _FROM_NUMPY}
_IRREGULAR = {
    tf.RaggedTensor: "pad it with its to_tensor()",
    tf.SparseTensor: "fill it in with tf.sparse.to_dense",
    tf.IndexedSlices: "fill it in with tf.convert_to_tensor",
    tf.TensorArray: "join it with its stack()",
    tf.distribute.DistributedValues: "join it with its strategy's gather or reduce",
    tf.experimental.ExtensionType: "take its tensors out, or open it with nest.register",
}


class _Kernels(TensorFlowKernels, TensorFlowRows, TensorFlowGenerator):
    def peek(self, array: Array) -> HostArray | None:
        if not is_eager(array) or is_differentiated(array):
            return None
        try:
            host = np.asarray(memoryview(array))
        except (BufferError, ValueError, tf.errors.OpError):  # Such as a variant or a resource.
            return None
        return host if host.ndim and host.dtype.kind in "biufc" else None


class TensorFlowBackend(TensorFlowLoops, TensorFlowDerivatives):
    name = "tensorflow"
    models = TensorFlowModels()
    xp = xp
    nest = TensorFlowNest()
    mutable = False
    kernels = _Kernels()
    alignment = 64
    variable_types = (tf.Variable,)
    placeholder_types = (tf.TensorSpec,)

    adapt = staticmethod(Adapter)
    connect = staticmethod(connect)
    call_foreign = staticmethod(_foreign.call_foreign)

    def is_array_type(self, cls: type) -> bool:
        return is_dense(cls)

    def shape(self, array: Array, usable: bool = False) -> tuple[Any, ...] | None:
        if (shape := array.shape).rank is None:
            return None
        if usable:
            return tuple(tf.shape(array)[i] if n is None else n for i, n in enumerate(shape))
        return tuple(shape.as_list())

    def is_size(self, value: Any) -> bool:
        is_scalar = tf.is_symbolic_tensor(value) and value.shape.rank == 0
        return bool(is_scalar and value.dtype.is_integer)

    def explain(self, subject: DType | type | Exception) -> str | None:
        if isinstance(subject, type):
            return next((fix for cls, fix in _IRREGULAR.items() if issubclass(subject, cls)), None)
        if isinstance(subject, tf.errors.OperatorNotAllowedInGraphError):
            return NEEDS_A_VALUE if "`bool`" in str(subject) else None
        # `float` of a variable asks the graph's tensor for its values.
        is_read = isinstance(subject, AttributeError) and subject.name == "numpy"
        is_read = is_read and tf.is_symbolic_tensor(getattr(subject, "obj", None))
        is_refused = type(subject) is NotImplementedError and "numpy()" in str(subject)
        return NEEDS_A_VALUE if is_read or is_refused else None

    def numpy_dtype(self, native: Any) -> DType | None:
        if isinstance(native, tf.DType):
            return _TO_NUMPY.get(native)
        return _BY_NAME.get(native) if type(native) is str else None  # As Keras gives it.

    def native_dtype(self, dtype: DType) -> Any:
        return _FROM_NUMPY.get(dtype)

    def to_host(self, array: Array) -> tuple[HostArray, bool]:
        array = _read(array)  # An assignment never writes to memory that a tensor still uses.
        if not is_eager(array):
            raise TypeError("a variable has no values while a function is being traced")
        dtype = _TO_NUMPY.get(array.dtype, np.dtype(object))
        has_buffer = array.ndim > 0 and dtype not in [*_NO_DLPACK, object]
        is_view = has_buffer and "CPU" in array.backing_device
        if is_view and dtype == _BFLOAT16:  # A buffer has no format for it.
            with tf.init_scope(), tf.device(array.device):
                array = tf.bitcast(array, tf.int16)
        host = np.asarray(array).view(dtype) if is_view else np.asarray(array.numpy())
        host.flags.writeable = False  # The tensor keeps hold of a copy from a GPU too.
        return host, is_view

    def from_host(self, host: HostArray) -> Array:
        if not tf.executing_eagerly():
            return tf.constant(host)
        if host.dtype in _NO_DLPACK or host.size == 0:
            with tf.device("CPU:0"):
                return tf.constant(host)
        bits = host.view(np.int16) if host.dtype == _BFLOAT16 else host
        writable = bits if bits.flags.writeable else np.asarray(_Exportable(bits))
        tensor = tf.experimental.dlpack.from_dlpack(writable.__dlpack__())
        if bits is host:
            return tensor
        with tf.device("CPU:0"):
            return tf.bitcast(tensor, tf.bfloat16)

    def to_dlpack(self, array: Array) -> Any:
        tensor = _read(array)
        # TensorFlow keeps the int32 tensors of a GPU in host memory.
        is_there = "GPU" in tensor.backing_device and tensor.dtype != tf.string
        return Producer(tensor) if is_there else None

    def from_dlpack(self, producer: Any) -> Array:
        return tf.experimental.dlpack.from_dlpack(producer.__dlpack__())

    def variable(
        self, array: Array, trainable: bool, name: str | None, like: Array = None
    ) -> Array:
        if tf.inside_function() or is_differentiated(array):
            return array
        strategy = getattr(like, "distribute_strategy", None)
        if strategy is not None and not tf.distribute.has_strategy():
            with strategy.scope():
                return self.variable(array, trainable, name)
        with tf.device(array.device):
            return tf.Variable(array, trainable=trainable, name=_graph_name(name))

    def assign(
        self, arrays: list[Array], values: list[Any], at: Array = None
    ) -> list[Array] | None:
        if at is not None:
            return write(arrays, values, at)
        for variable, value in zip(arrays, values):
            variable.assign(value, read_value=False)
        return arrays

    def devices(self) -> dict[str, Any]:
        return {str(self.device_name(d)): d.name for d in tf.config.list_logical_devices()}

    def device(self, array: Array) -> Any:
        if isinstance(array, tf.Variable):
            return array.device if tf.executing_eagerly() else None
        array = _read(array)
        has_values = is_eager(array) and not is_differentiated(array)
        return array.device if has_values else None

    def device_name(self, device: Any) -> str | None:
        if isinstance(device, tf.config.LogicalDevice):
            device = device.name
        elif isinstance(device, tf.DeviceSpec):
            device = device.to_string()
        return device.rpartition("device:")[2].lower() if isinstance(device, str) else None

    def to_device(self, array: Array, device: Any, copy: bool) -> Array:
        if device is not None and not isinstance(device, str):
            raise TypeError("not a TensorFlow device")
        given, array = array, array if isinstance(array, tf.Variable) else _read(array)
        if not copy and self.device_name(array.device) == self.device_name(device):
            return given
        if copy and array.dtype in map(
            _FROM_NUMPY.get, _NO_DLPACK
        ):  # DeepCopy has no kernel for these.
            array, copy, device = self.from_host(array.numpy()), False, device or array.device
        with tf.device(device or array.device or None):
            return (_deep_copy if copy else tf.identity)(tf.convert_to_tensor(array))

    def placeholders(self, specs: list[Spec]) -> list[Any]:
        described = _tensor_specs(specs)
        if tf.executing_eagerly() or tf.inside_function():
            return described
        return [tf.compat.v1.placeholder(s.dtype, s.shape, s.name) for s in described]

    def modes(self) -> Hashable:
        return bool(tf.config.functions_run_eagerly())

    def jit(self, fn: FlatFunction, options: Options) -> FlatFunction:
        return _transforms.jit(fn, bool(options.fuse))

    def call(self, fn: FlatFunction, arrays: list[Array], options: Options | None) -> list[Array]:
        return _transforms.tensors(fn(_transforms.tensors(arrays)))

    def vmap(
        self, fn: FlatFunction, arrays: list[Array], axes: list[int | None], options: Options
    ) -> list[Array]:
        return _mapping.vmap(fn, arrays, axes)

    def trace(self, fn: FlatFunction, specs: list[Spec], options: Options) -> FlatFunction:
        return _transforms.trace(fn, _tensor_specs(specs))

    def export(self, program: Program) -> tuple[Callable[[Path], object], str]:
        return saved_model(program), "saved_model.pb"


def _read(array: Array) -> Array:
    """Give the plain tensor of a variable, or of whatever else counts as one."""
    return array if isinstance(array, tf.Tensor) else tf.convert_to_tensor(array)


class _Exportable:
    """Presents memory as writable, since NumPy gives TensorFlow's DLPack version nothing else."""

    def __init__(self, host: HostArray) -> None:
        self._host = host
        interface = host.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _deep_copy(tensor: Array) -> Array:
    # tf.identity shares memory, and DeepCopy has no gradient of its own.
    return _recorded_copy(tensor) if may_be_recorded() else duplicate(tensor)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _recorded_copy(tensor: Array) -> Any:
    return duplicate(tensor), lambda cotangent: cotangent


def _tensor_specs(specs: list[Spec]) -> list[Any]:
    return [
        tf.TensorSpec(
            [size if isinstance(size, int) else None for size in spec.shape],
            _FROM_NUMPY[spec.dtype],
            _graph_name(spec.name),
        )
        for spec in specs
    ]


def _graph_name(name: str | None) -> str | None:
    """Fit any text to the names that a graph accepts."""
    if not name:
        return None
    cleaned = re.sub(r"[^A-Za-z0-9_.\-/]+", "_", name).rstrip("/")
    return cleaned if cleaned[:1].isalnum() else f"x{cleaned}"
