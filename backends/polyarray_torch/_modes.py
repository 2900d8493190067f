"""Asks torch what is going on around a call: outer transforms, autocast and the like."""

import contextlib
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from typing import Any

import torch

from polyarray.backend import Array
from polyarray_torch._private import (
    FakeTensor,
    FakeTensorMode,
    count_dispatch_modes,
    dispatch_mode_at,
    is_forward_mode,
    transform_levels,
)

PLAIN = (torch.Tensor, torch.nn.Parameter)

differentiating: ContextVar[bool] = ContextVar("polyarray_torch_differentiating", default=False)
"""Whether `vjp` is running a function under plain autograd."""

_DEVICES = ("cpu", *[x.type for x in [torch.accelerator.current_accelerator()] if x is not None])


def is_wrapped(array: Array) -> bool:
    """Tell whether a tensor belongs to a transform of torch.func."""
    return torch.func.debug_unwrap(array, recurse=False) is not array


def is_traced(array: Array) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return True
    if type(array) not in PLAIN:
        return isinstance(array, FakeTensor)
    if type(array) is not torch.Tensor:
        return False
    return bool((array.requires_grad and differentiating.get()) or is_wrapped(array))


def is_nested() -> bool:
    """Tell whether an outer transform or trace is running."""
    return (
        transform_levels() is not None
        or (count_dispatch_modes() > 0 and any(x.is_infra_mode() for x in _dispatch_modes()))
        or differentiating.get()
        or is_forward_mode()
    )


def is_readable(x: Array) -> bool:
    """Tell whether a look at the values is cheap, and is missed by no recording."""
    return bool(
        not torch.compiler.is_dynamo_compiling()
        and type(x) in PLAIN
        and x.is_cpu
        and not count_dispatch_modes()
        and not torch.jit.is_tracing()
        and transform_levels() is None
    )


def _dispatch_modes() -> Iterator[Any]:
    return map(dispatch_mode_at, range(count_dispatch_modes()))


def fake_mode() -> Any:
    return next((mode for mode in _dispatch_modes() if isinstance(mode, FakeTensorMode)), None)


def is_recording() -> bool:
    return count_dispatch_modes() > 0 and fake_mode() is not None


def transforms() -> set[str]:
    """Name the transforms of torch.func that are running, such as `Grad` and `Vmap`."""
    return {level.key().name for level in transform_levels() or ()}


def is_mapping() -> bool:
    return "Vmap" in transforms()


def has_function_mode() -> bool:
    return bool(torch.overrides.has_torch_function((None,)))


def is_autocast() -> bool:
    return any(map(torch.is_autocast_enabled, _DEVICES))


def casts() -> dict[str, Any]:
    """Give the dtype of autocast for each kind of device that it is on for."""
    return {x: torch.get_autocast_dtype(x) for x in _DEVICES if torch.is_autocast_enabled(x)}


@contextlib.contextmanager
def casting(wanted: dict[str, Any]) -> Iterator[None]:
    """Have autocast on for these kinds of device, and off for the others."""
    with contextlib.ExitStack() as stack:
        for kind in casts() | wanted:
            stack.enter_context(torch.autocast(kind, wanted.get(kind), kind in wanted, False))
        yield


def ambient() -> Hashable:
    """Give the settings that change which operations a function records, or their kernels."""
    autocast = is_autocast() and tuple(casts().items())
    device = has_function_mode() and torch.get_default_device()
    # A kernel that was compiled for fewer threads than there are now ends the process.
    return autocast, device, torch.get_default_dtype(), torch.get_num_threads()
