"""Makes a recorded graph quick to run as it is, one of torch's own kernels after another."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from polyarray_torch._private import schema_of
from polyarray_torch._reuse import write_in_place

_aten = torch.ops.aten
_SIZED = (_aten.view.default, _aten.expand.default, _aten.permute.default)
_METHODS = {
    *_SIZED,
    *[
        getattr(_aten, name).default
        for name in """abs addmm amax argmax bmm clamp clone cos exp gather index_select log log1p
        mean mm neg reciprocal relu rsqrt sigmoid sin sqrt sum t tanh unsqueeze""".split()  # noqa: SIM905
    ],
    *[getattr(_aten, name).Tensor for name in ("add", "sub", "mul", "div")],
    *[
        getattr(getattr(_aten, name), kind)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "masked_fill")
        for kind in ("Tensor", "Scalar")
    ],
    *(_aten.mean.dim, _aten.sum.dim_IntList, _aten.pow.Tensor_Scalar),
    *(_aten.select.int, _aten.squeeze.dim, _aten.transpose.int),
}
"""Operators that a tensor has as methods with the same arguments, which cost half as much."""


def copied(module: Any) -> Any:
    """Give a graph that can be changed, with the same tensors for constants."""
    return torch.fx.GraphModule(module, copy.deepcopy(module.graph))


def is_elementwise(node: Any) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_view(node: Any) -> bool:
    return bool(getattr(node.target, "is_view", False))


def writes(node: Any) -> bool:
    return hasattr(node.target, "overloadpacket") and schema_of(node.target).is_mutable


def replay(module: Any, has_history: bool) -> Callable[..., Any]:
    graph = copy.deepcopy(module.graph)
    if not any(torch.Tag.inplace_view in getattr(x.target, "tags", ()) for x in graph.nodes):
        for node in graph.nodes:
            _bypass(node, has_history)
    for node in reversed(graph.nodes):
        # An unused index or integer division must still raise.
        is_harmless = is_view(node) or (is_elementwise(node) and _is_floating(node.meta.get("val")))
        if is_harmless and not node.users and not writes(node):
            graph.erase_node(node)
    if not has_history:
        write_in_place(graph)
    for node in graph.nodes:
        if node.target in _METHODS and _is_tensor(node.args[0]):
            if node.target in _SIZED and len(node.args) == 2 and node.args[1]:
                node.args = (node.args[0], *node.args[1])
            node.op, node.target = "call_method", node.target.overloadpacket.__name__
    return torch.fx.GraphModule(module, graph).forward  # type: ignore[no-any-return]


def _bypass(node: Any, has_history: bool) -> None:
    """Lead the users of a view that changes nothing, or that is viewed again, past it."""
    if node.target is _aten.view.default and node.args[0].target is _aten.view.default:
        node.update_arg(0, node.args[0].args[0])
    if node.target in (_aten.view.default, _aten.expand.default):
        before, after = node.args[0].meta.get("val"), node.meta["val"]
        is_idle = before is not None and str(before.shape) == str(
            after.shape
        )  # A size may be open.
    else:
        is_idle = node.target is _aten.detach.default and not has_history
    if is_idle:
        node.replace_all_uses_with(node.args[0])


def _is_floating(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_tensor(operand: Any) -> bool:
    return isinstance(operand, torch.fx.Node) and isinstance(operand.meta.get("val"), torch.Tensor)
