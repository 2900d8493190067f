"""Arrays, variables and devices in PyTorch."""

import copy
import functools
import math
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from polyarray import Backend, ConversionError, Variable
from polyarray.backend import Array, DType, FlatFunction, HostArray, Options, Spec
from polyarray_torch import _autodiff, _devices, _foreign, _modes, _transforms
from polyarray_torch._custom import CustomDerivatives
from polyarray_torch._dtypes import EXTRA_DTYPES, FROM_NUMPY, TO_NUMPY, from_host
from polyarray_torch._generator import TorchGenerator
from polyarray_torch._history import History
from polyarray_torch._hosting import TorchHosting
from polyarray_torch._kernels import TorchKernels
from polyarray_torch._loops import TorchLoops
from polyarray_torch._memory import storage
from polyarray_torch._namespace import namespace
from polyarray_torch._nest import TorchNest
from polyarray_torch._rows import TorchRows, assign
from polyarray_torch._syntax import mended


def _native_dtype(dtype: DType) -> Any:
    return FROM_NUMPY.get(dtype)


# torch.compile can't look a NumPy dtype up in a dict. Its public mark for this is slow to import.
vars(_native_dtype)["_dynamo_marked_constant"] = True

# torch would share a parameter's memory with the process that it is sent to. A copy that nothing
# else holds goes by value.
ForkingPickler.register(Variable, lambda variable: copy.deepcopy(variable).__reduce__())


class TorchBackend(Backend):
    name = "torch"
    hosting = TorchHosting()
    rows = TorchRows()
    generator = TorchGenerator()
    xp = namespace
    nest = TorchNest()
    strided = True
    kernels = TorchKernels()
    loops = TorchLoops()
    derivatives = CustomDerivatives()
    jit_takes_host = True
    variable_types = (torch.nn.Parameter,)

    _options = Options()
    _history: History | None = None

    @property
    def history(self) -> History:
        return self._history or History(self._options)

    from_host = staticmethod(from_host)
    devices = staticmethod(_devices.devices)
    to_device = staticmethod(_devices.to_device)
    is_traced = staticmethod(_modes.is_traced)
    modes = staticmethod(_modes.ambient)
    vjp = _autodiff.vjp
    memory = staticmethod(storage)
    assign = staticmethod(assign)
    custom_vjp = staticmethod(_foreign.call_foreign)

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

    def peek(self, array: Array) -> HostArray | None:
        if type(array) is not torch.Tensor:
            return None
        if array.requires_grad and "numpy" not in array.__dict__:  # An action has its own.
            return None
        try:  # It refuses a tensor that is traced, or is not plain host memory.
            return array.numpy()  # type: ignore[no-any-return]
        except (TypeError, RuntimeError):
            return None

    def to_dlpack(self, array: Array) -> Any:
        plain = type(array) in _modes.PLAIN and not (array.is_conj() or array.is_neg())
        if not (plain and array.is_cuda and array.is_contiguous()) or array.data_ptr() % 64:
            return None
        torch.cuda.current_stream(array.device).synchronize()
        return _devices.Producer(array)

    def join(self, arrays: list[Array]) -> Array:
        return torch.cat([array.flatten() for array in arrays])

    def split(self, vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        pieces = vector.split_with_sizes([math.prod(shape) for shape in shapes])
        return [x if len(shape) == 1 else x.view(shape) for x, shape in zip(pieces, shapes)]

    def variable(self, array: Array, trainable: bool, name: str | None) -> Array:
        if _modes.is_traced(array):
            return array
        if array.is_inference() or torch.is_inference_mode_enabled():
            with torch.inference_mode(False):  # Or it could be neither trained nor assigned later.
                return torch.nn.Parameter(array.detach().clone(), requires_grad=trainable)
        return torch.nn.Parameter(array.detach(), requires_grad=trainable)

    def variable_like(self, old: Array, array: Array, trainable: bool, name: str | None) -> Array:
        if hasattr(old, "device_mesh") and not hasattr(array, "device_mesh"):
            from torch.distributed.tensor import distribute_tensor

            # Every rank has all the values, so none needs sending.
            array = distribute_tensor(array, old.device_mesh, old.placements, src_data_rank=None)
        return self.variable(array, trainable, name)

    def device(self, array: Array) -> Any:
        return None if _modes.is_traced(array) else array.device

    def device_name(self, device: Any) -> str | None:
        return _devices.name_of(device) if isinstance(device, torch.device) else None

    def on_one_device(self, arrays: list[Array]) -> bool:
        # A DTensor names this rank's device, though it holds only a part of the array there.
        if type(arrays[0]) not in _modes.PLAIN or _modes.is_traced(arrays[0]):
            return False
        devices = [array.device for array in arrays]
        return devices.count(devices[0]) == len(devices)

    def placeholders(self, specs: list[Spec]) -> list[Any]:
        if all(isinstance(size, int) for spec in specs for size in spec.shape):
            return [torch.empty(s.shape, dtype=FROM_NUMPY[s.dtype], device="meta") for s in specs]
        return [_shared_scope().tensor(spec.shape, FROM_NUMPY[spec.dtype]) for spec in specs]

    def with_options(self, options: Options) -> Backend:
        own = copy.copy(self)
        own._options, own._history = options, History(options)
        return own

    def jit(self, fn: FlatFunction) -> FlatFunction:
        return _transforms.jit(fn, self._options.fuse is not False, self.history)

    def call(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        return _transforms.call(fn, arrays, self.history)

    def vmap(self, fn: FlatFunction, arrays: list[Array], axes: list[int | None]) -> list[Array]:
        return _transforms.vmap(mended(fn), arrays, axes, self.history)

    def trace(self, fn: FlatFunction, specs: list[Spec]) -> FlatFunction:
        described = [(spec.shape, FROM_NUMPY[spec.dtype]) for spec in specs]
        return _transforms.trace(fn, described, self.history)


@functools.cache
def _shared_scope() -> Any:
    from polyarray_torch._symbolic import SymbolicScope  # Imports SymPy, which is slow.

    return SymbolicScope()
