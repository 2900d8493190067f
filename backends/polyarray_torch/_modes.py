"""Asks torch what is going on around a call: outer transforms, autocast and the like."""

from collections.abc import Hashable
from contextvars import ContextVar

import torch

from polyarray.backend import Array

PLAIN = (torch.Tensor, torch.nn.Parameter)

differentiating: ContextVar[bool] = ContextVar("polyarray_torch_differentiating", default=False)
"""Whether `vjp` is running a function under plain autograd."""

FAKE = torch._C._TorchDispatchModeKey.FAKE
_PROXY = torch._C._TorchDispatchModeKey.PROXY
_innermost_transform = torch._C._functorch.peek_interpreter_stack
_count_dispatch_modes = torch._C._len_torch_dispatch_stack


def is_traced(array: Array) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return True
    if type(array) not in PLAIN:
        return isinstance(array, torch._subclasses.FakeTensor)
    if torch._C._functorch.is_functorch_wrapped_tensor(array):
        return True
    return bool(differentiating.get() and type(array) is torch.Tensor and array.requires_grad)


def is_nested() -> bool:
    """Tell whether an outer transform or trace is running."""
    return (
        _innermost_transform() is not None
        or (_count_dispatch_modes() > 0 and any(map(torch._C._get_dispatch_mode, (FAKE, _PROXY))))
        or differentiating.get()
    )


def is_recording() -> bool:
    return torch._C._get_dispatch_mode(FAKE) is not None


def is_mapping() -> bool:
    """Tell whether a vmap is running."""
    stack = torch._C._functorch.get_interpreter_stack() or ()
    return any(level.key() == torch._C._functorch.TransformType.Vmap for level in stack)


def ambient() -> Hashable:
    """Give the settings that change which operations a function records, or their kernels."""
    autocast = torch._C._is_any_autocast_enabled() and tuple(
        [torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in _DEVICES]
    )
    device = torch._C._len_torch_function_stack() and torch.get_default_device()
    # A kernel that was compiled for fewer threads than there are now ends the process.
    return autocast, device, torch.get_default_dtype(), torch.get_num_threads()


_DEVICES = ("cpu", "cuda", "xpu", "mps")
