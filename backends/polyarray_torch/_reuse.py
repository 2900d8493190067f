"""Lets an elementwise operator of a replayed graph write over an operand that nothing else needs.

New memory must be faulted in and then fetched, which takes longer than such arithmetic does.
"""

from typing import Any

import torch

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
    places = {node: _spare_place(node) for node in graph.nodes if node.target in _IN_PLACE}
    for node, place in places.items():
        if place == 0:
            node.op, node.target = "call_method", f"{node.target.overloadpacket.__name__}_"
        elif place == 1:
            node.target = getattr(torch, node.target.overloadpacket.__name__)
            node.update_kwarg("out", node.args[1])


def _spare_place(node: Any) -> int | None:
    if (form := _form(node)) is None or not isinstance(node.args[0], torch.fx.Node):
        return None
    if not isinstance(node.args[0].meta.get("val"), torch.Tensor):
        return None
    spare = (
        i for i, x in enumerate(node.args[:2]) if _form(x) == form and _is_spent(x, node, node)
    )
    return next(spare, None)


def _form(node: Any) -> str | None:
    """Describe a dense floating result. A size may be open, and is then compared as text."""
    value: Any = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    if not isinstance(value, FakeTensor) or value.layout is not torch.strided:
        return None
    form = f"{value.dtype} {value.device} {value.shape} {value.stride()}"
    return form if value.is_floating_point() else None


def _is_spent(operand: Any, user: Any, writer: Any) -> bool:
    """Tell whether the graph made this memory, and only `user` can see it when `writer` runs."""
    if not all(x is user or (x < writer and _makes_memory(x)) for x in operand.users):
        return False
    if getattr(operand.target, "overloadpacket", None) in _REARRANGING:
        return _is_spent(operand.args[0], operand, writer)
    return _makes_memory(operand)


def _makes_memory(node: Any) -> bool:
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return all(x.alias_info is None for x in schema_of(node.target).arguments)
    return getattr(node.target, "overloadpacket", None) in _MAKERS and not node.is_impure()
