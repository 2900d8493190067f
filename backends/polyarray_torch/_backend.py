"""Arrays, variables and devices in PyTorch."""

import copy
import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch

from polyarray import ConversionError, Variable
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
from polyarray_torch import _autodiff, _devices, _foreign, _modes, _transforms
from polyarray_torch._adapter import Adapter
from polyarray_torch._custom import TorchDerivatives
from polyarray_torch._distributed import connect
from polyarray_torch._dtypes import EXTRA_DTYPES, FROM_NUMPY, TO_NUMPY, from_host
from polyarray_torch._generator import TorchGenerator
from polyarray_torch._history import History
from polyarray_torch._kernels import TorchKernels
from polyarray_torch._loops import TorchLoops
from polyarray_torch._memory import storage, without_writes
from polyarray_torch._models import TorchModels
from polyarray_torch._namespace import namespace
from polyarray_torch._nest import TorchNest
from polyarray_torch._private import runs_at_trace_time
from polyarray_torch._rows import TorchRows, assign, write
from polyarray_torch._syntax import mended

_LESSONS = {
    "Batch norm got a batched tensor": "vmap can't update a batch norm's statistics once for each "
    "item; call the model in evaluation mode",
    "must override the setup_context": "under vmap, remat and nested derivatives an "
    "autograd.Function needs a setup_context, which a reentrant torch.utils.checkpoint lacks too; "
    "add one, or use pa.custom_gradient or pa.remat",
    "support saved tensor hooks": "torch.utils.checkpoint and other hooks on saved tensors don't "
    "work under vmap, remat and nested derivatives; use pa.remat",
    "requires_grad flags of leaf": "a transformed function can't freeze a weight, or change the "
    "requires_grad of anything traced; freeze it outside, or use pa.stop_gradient",
    "Multiple dispatch failed": "torch can't trace a subclass of Parameter or Tensor that the "
    "function uses; use a plain Parameter, which may have attributes of its own",
}
"""What to say for the errors of torch's transforms, which have no types of their own."""


@runs_at_trace_time  # torch.compile can't look a NumPy dtype up in a dict.
def _native_dtype(dtype: DType) -> Any:
    return FROM_NUMPY.get(dtype)


# torch would share a parameter's memory with the process that it is sent to. A copy that nothing
# else holds goes by value.
ForkingPickler.register(Variable, lambda variable: copy.deepcopy(variable).__reduce__())


class _Kernels(TorchKernels, TorchRows, TorchGenerator):
    def peek(self, array: Array) -> HostArray | None:
        if type(array) is not torch.Tensor:
            return None
        if array.requires_grad and "numpy" not in array.__dict__:  # An action has its own.
            return None
        try:  # It refuses a tensor that is traced, or is not plain host memory.
            return array.numpy()  # type: ignore[no-any-return]
        except (TypeError, RuntimeError):
            return None

    def on_one_device(self, arrays: list[Array]) -> bool:
        # A DTensor names this rank's device, though it holds only a part of the array there.
        if type(arrays[0]) not in _modes.PLAIN or _modes.is_traced(arrays[0]):
            return False
        devices = [array.device for array in arrays]
        return devices.count(devices[0]) == len(devices)


class TorchBackend(TorchLoops, TorchDerivatives):
    name = "torch"
    models = TorchModels()
    xp = namespace
    nest = TorchNest()
    strided = True
    kernels = _Kernels()
    jit_takes_host = True
    variable_types = (torch.nn.Parameter,)

    from_host = staticmethod(from_host)
    devices = staticmethod(_devices.devices)
    to_device = staticmethod(_devices.to_device)
    modes = staticmethod(_modes.ambient)
    vjp = staticmethod(_autodiff.vjp)
    memory = staticmethod(storage)
    adapt = staticmethod(Adapter)
    connect = staticmethod(connect)
    call_foreign = staticmethod(_foreign.call_foreign)

    def is_array_type(self, cls: type) -> bool:
        return issubclass(cls, torch.Tensor)

    def numpy_dtype(self, native: Any) -> DType | None:
        return TO_NUMPY.get(native) if isinstance(native, torch.dtype) else None

    def native_dtype(self, dtype: DType) -> Any:
        return _native_dtype(dtype)

    def to_host(self, array: Array) -> tuple[HostArray, bool]:
        is_view = array.is_cpu and not (array.is_conj() or array.is_neg())
        if type(array) not in _modes.PLAIN and hasattr(array, "full_tensor"):
            # A DTensor has no memory of its own. When replicated, its full tensor is a view.
            array, is_view = array.full_tensor().detach().clone(), False
        if array.is_meta:
            raise ConversionError("a tensor on the meta device has no values")
        extra = EXTRA_DTYPES.get(array.dtype)
        if extra is None:
            return array.numpy(force=True), is_view
        bits = array.detach().resolve_neg().view(getattr(torch, f"int{8 * extra.itemsize}"))
        return bits.numpy(force=True).view(extra), is_view

    def to_dlpack(self, array: Array) -> Any:
        plain = type(array) in _modes.PLAIN and not (array.is_conj() or array.is_neg())
        if not (plain and array.is_cuda and array.is_contiguous()) or array.data_ptr() % 64:
            return None
        torch.cuda.current_stream(array.device).synchronize()
        return _devices.Producer(array)

    def is_size(self, value: Any) -> bool:
        return isinstance(value, torch.SymInt)

    def explain(self, subject: DType | type | Exception) -> str | None:
        if type(subject) is RuntimeError and "numpy() on Tensor that requires" in str(subject):
            return CUTS_A_GRADIENT
        # Under vmap, the error has no type of its own.
        is_mapped = type(subject) is RuntimeError and "data-dependent control flow" in str(subject)
        is_recorded = type(subject).__name__ == "GuardOnDataDependentSymNode"
        if is_mapped or is_recorded:
            return NEEDS_A_VALUE
        text = str(subject) if type(subject) in (RuntimeError, TypeError) else ""
        return next((lesson for words, lesson in _LESSONS.items() if words in text), None)

    def variable(
        self, array: Array, trainable: bool, name: str | None, like: Array = None
    ) -> Array:
        if hasattr(like, "device_mesh") and not hasattr(array, "device_mesh"):
            from torch.distributed.tensor import distribute_tensor

            # Every rank has all the values, so none needs sending.
            array = distribute_tensor(array, like.device_mesh, like.placements, src_data_rank=None)
        if _modes.is_traced(array):
            return array
        if array.is_inference() or torch.is_inference_mode_enabled():
            with torch.inference_mode(False):  # Or it could be neither trained nor assigned later.
                return torch.nn.Parameter(array.detach().clone(), requires_grad=trainable)
        return torch.nn.Parameter(array.detach(), requires_grad=trainable)

    def assign(
        self, arrays: list[Array], values: list[Any], at: Array = None
    ) -> list[Array] | None:
        if at is not None:
            return write(arrays, values, at)
        assign(arrays, values)
        return arrays

    def device(self, array: Array) -> Any:
        return None if _modes.is_traced(array) else array.device

    def device_name(self, device: Any) -> str | None:
        return _devices.name_of(device) if isinstance(device, torch.device) else None

    def placeholders(self, specs: list[Spec]) -> list[Any]:
        if all(isinstance(size, int) for spec in specs for size in spec.shape):
            return [torch.empty(s.shape, dtype=FROM_NUMPY[s.dtype], device="meta") for s in specs]
        return [_shared_scope().tensor(spec.shape, FROM_NUMPY[spec.dtype]) for spec in specs]

    def jit(self, fn: FlatFunction, options: Options) -> FlatFunction:
        return _transforms.jit(fn, options.fuse, History(options))

    def call(self, fn: FlatFunction, arrays: list[Array], options: Options | None) -> list[Array]:
        if options is not None:
            return _transforms.call(fn, arrays, History(options))
        # Copies, so that a function that writes in place fails before it harms the caller's data.
        return [
            output.clone() for output in without_writes(fn, [array.clone() for array in arrays])
        ]

    def vmap(
        self, fn: FlatFunction, arrays: list[Array], axes: list[int | None], options: Options
    ) -> list[Array]:
        return _transforms.vmap(mended(fn), arrays, axes, History(options))

    def trace(self, fn: FlatFunction, specs: list[Spec], options: Options) -> FlatFunction:
        described = [(spec.shape, FROM_NUMPY[spec.dtype]) for spec in specs]
        return _transforms.trace(fn, described, History(options))

    def export(self, program: Program) -> tuple[Callable[[Path], object], None]:
        from polyarray_torch._export import archive  # Imports SymPy, which is slow.

        return archive(program), None


@functools.cache
def _shared_scope() -> Any:
    from polyarray_torch._symbolic import SymbolicScope  # Imports SymPy, which is slow.

    return SymbolicScope()
