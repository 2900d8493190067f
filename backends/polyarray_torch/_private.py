"""Every name of torch's that isn't public. A new release may break these, and nothing else."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses import fake_tensor
from torch.utils import _python_dispatch, _pytree

from polyarray.backend import Array

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Recording a function.

FakeTensor = fake_tensor.FakeTensor
FakeTensorMode = fake_tensor.FakeTensorMode
DispatchMode = _python_dispatch.TorchDispatchMode
schema_of = operator.attrgetter("_schema")
unsafe_view = torch.ops.aten._unsafe_view

# Seeing what runs around a call, and setting it aside.

count_dispatch_modes = torch._C._len_torch_dispatch_stack
dispatch_mode_at = torch._C._get_dispatch_stack_at
transform_levels = torch._C._functorch.get_interpreter_stack
without_dispatch_modes = _python_dispatch._disable_current_modes
without_function_mode = torch.overrides._pop_mode_temporarily
without_transforms = temporarily_clear_interpreter_stack


def is_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


# Tensors.

count_writes = operator.attrgetter("_version")
hooks_of = operator.attrgetter("_backward_hooks")
is_view = operator.methodcaller("_is_view")
copy_each = torch._foreach_copy_


def matcher(tensors: list[Array]) -> Callable[..., bool]:
    """Give a quick test for tensors of the same class, dtype, device, shape, strides and flags."""
    guards = torch._C._dynamo.guards.TensorGuards(
        *tensors,
        dynamic_dims_sizes=[list(tensor.shape) for tensor in tensors],
        dynamic_dims_strides=[list(tensor.stride()) for tensor in tensors],
    )
    return guards.check  # type: ignore[no-any-return]


# Autograd.

engine = torch.autograd.Variable._execution_engine

# Containers.

NODE_TYPES = _pytree.SUPPORTED_NODES
register_node = _pytree.register_pytree_node
AttributeKey = _pytree.GetAttrKey

# Models.

PARAMETERS, BUFFERS, CHILDREN = "_parameters", "_buffers", "_modules"
"""The dicts that a `torch.nn.Module` keeps its parts in."""
COMPILED, EXTRA_STATE = "_orig_mod", "_extra_state"
"""Steps in the keys of a state dict: into a compiled model, and to `get_extra_state`."""
IS_PARAMETER = "_is_param"
"""The flag with which any tensor is an instance of `torch.nn.Parameter`."""


class Refreshed(torch.nn.Module):  # type: ignore[misc]
    """Is refreshed around `.to()` and the like, which have no hook."""

    def _refresh(self) -> None:
        pass

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        super()._apply(*args, **kwargs)
        self._refresh()  # torch gives each name of a tied tensor a replacement of its own.
        return self


# Compilers, which are slow to import.


def runs_at_trace_time(fn: _Function) -> _Function:
    """Do what `torch.compiler.assume_constant_result` does, without importing Dynamo."""
    vars(fn)["_dynamo_marked_constant"] = True
    return fn


def inductor(module: Any, examples: list[Array], options: dict[str, Any]) -> Any:
    import torch._inductor

    return torch._inductor.compile(module, examples, options)


def inductor_decompositions() -> Any:
    from torch._inductor.decomposition import select_decomp_table

    return select_decomp_table()


def oblivious_to_sizes(is_oblivious: bool) -> Any:
    """Have an export reason about an open size as if it were never 0 or 1."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=is_oblivious)
