"""Lets an elementwise operator of a replayed graph write over a result that nothing else needs.

New memory must be faulted in and then fetched, which takes longer than such arithmetic does.
"""

from typing import Any

import torch

from polyarray_torch._operands import tensors_in
from polyarray_torch._private import FakeTensor, schema_of, unsafe_view

_aten = torch.ops.aten
_BINARY = {getattr(_aten, name).Tensor for name in ("add", "sub", "mul", "div")}
_IN_PLACE = _BINARY | {
    getattr(_aten, name).default
    for name in ("abs", "exp", "log", "neg", "relu", "rsqrt", "sigmoid", "sqrt", "tanh")
}
_MAKERS = {_aten.mm, _aten.addmm, _aten.bmm, _aten.convolution, _aten.cat, _aten.sum, _aten.mean}
"""Other operators that surely give new memory. Some, such as `unsafe_view`, only claim to."""
_REARRANGING = {_aten.view, unsafe_view, _aten.permute, _aten.transpose, _aten.t}


def write_in_place(graph: Any) -> None:
    """The graph must run without a history, and on tensors that belong to no transform."""
    for node, home in _homes(graph).items():
        name = node.target.overloadpacket.__name__
        if home is node.args[0]:
            node.op, node.target = "call_method", f"{name}_"
        else:
            node.target = getattr(torch, name)
            node.update_kwarg("out", home)


def _homes(graph: Any) -> dict[Any, Any]:
    """Give each operator that needs no new memory the earlier result that it can write over."""
    homes, idle = {}, list[Any]()
    for node in graph.nodes:
        if node.op != "call_function" or getattr(node.target, "is_view", False):
            continue
        operands = node.all_input_nodes if _makes_memory(node) else []
        spent = [x for x in operands if _is_spent(x, node, node)]
        if node.target in _IN_PLACE and _form(node) and _form(node.args[0]):
            has_out = node.target is not _aten.relu.default
            choices = spent + idle * has_out
            if home := next((x for x in choices if _form(x) == _form(node)), None):
                homes[node] = home
        if node not in homes and _is_large(node):
            idle = []  # To keep them any longer would raise the peak.
        idle = [x for x in [*filter(_is_large, spent), *idle] if x is not homes.get(node)]
    return homes


def _is_large(node: Any) -> bool:
    """The allocator is quick to hand a small block out again."""
    sizes = [x.numel() for x in tensors_in(node.meta.get("val"))]
    return any(not isinstance(size, int) or size >= 2**15 for size in sizes)


def _form(node: Any) -> str | None:
    """Describe a dense floating result. A size may be open, and is then compared as text."""
    value: Any = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    if not isinstance(value, FakeTensor) or value.layout is not torch.strided:
        return None
    form = f"{value.dtype} {value.device} {value.shape} {value.stride()}"
    return form if value.is_floating_point() else None


def _is_spent(operand: Any, user: Any, writer: Any) -> bool:
    """Tell whether the graph made this memory, and only `user` can see it when `writer` runs."""
    if not all(x is user or (x < writer and _makes_memory(x)) for x in reversed(operand.users)):
        return False
    if getattr(operand.target, "overloadpacket", None) in _REARRANGING:
        return _is_spent(operand.args[0], operand, writer)
    return _makes_memory(operand)


def _makes_memory(node: Any) -> bool:
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return all(x.alias_info is None for x in schema_of(node.target).arguments)
    if getattr(node.target, "namespace", None) == "polyarray":
        return True
    return getattr(node.target, "overloadpacket", None) in _MAKERS and not node.is_impure()
