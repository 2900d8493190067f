"""Spells out the operators whose fused kernels would differ from torch's by more than rounding."""

import math
from collections.abc import Callable
from typing import Any

import torch

from polyarray.backend import Array


def _remainder(x: Array, y: Array) -> Array:
    """Inductor has `x - y * floor(x / y)`, which is wrong wherever the quotient rounds."""
    rest = torch.fmod(x, y)
    return torch.where(_is_past(rest, y), rest + y, rest)


def _floor_divide(x: Array, y: Array) -> Array:
    """Inductor floors the rounded quotient, so `1 // 0.1` would be 10."""
    rest = torch.fmod(x, y)
    near = (x - rest) / y - _is_past(rest, y).to(x.dtype)
    whole = torch.floor(near)
    whole = torch.where(near - whole > 0.5, whole + 1, whole)
    return torch.where(y == 0, x / y, torch.where(near == 0, torch.copysign(near, x / y), whole))


def _is_past(rest: Array, y: Array) -> Array:
    return (rest != 0) & ((y < 0) != (rest < 0))


def _expm1(x: Array) -> Array:
    """Inductor has `exp(x) - 1`, which is zero for a small `x`, as are its `atanh` and `erf`."""
    return torch.tanh(x / 2) * (torch.exp(x) + 1)


def _elu(x: Array, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Array:
    return scale * torch.where(x > 0, x, alpha * _expm1(x * input_scale))


def _celu(x: Array, alpha: Any = 1) -> Array:
    return _elu(x, alpha, 1, 1 / alpha)


def _atanh(x: Array) -> Array:
    return (torch.log1p(x) - torch.log1p(-x)) / 2


def _erf(x: Array) -> Array:
    if x.dtype is torch.float64:
        return torch.erf(x)
    square = x * x
    series = x * (1 - square * (1 / 3 - square * (1 / 10 - square / 42))) * (2 / math.sqrt(math.pi))
    return torch.where(square < 0.04, series, torch.erf(x))


def _acosh(x: Array) -> Array:
    """Inductor's squares `x`, which overflows."""
    return torch.where(x > 1e10, torch.log(x) + math.log(2), torch.acosh(x))


_RULES: dict[str, Callable[..., Array]] = {
    fn.__name__[1:]: fn
    for fn in (_remainder, _floor_divide, _expm1, _elu, _celu, _atanh, _erf, _acosh)
}


def _rule_for(node: Any, name: str) -> Callable[..., Array] | None:
    if name == "div" and node.kwargs.get("rounding_mode") == "floor":
        return _floor_divide
    if name == "pow" and node.args[1] == -0.5:  # As in torch's kernel, at -0 and -inf too.
        return lambda x, _: torch.rsqrt(x)
    return None if node.kwargs else _RULES.get(name)


def _spelled_out(rule: Callable[..., Array], like: Array, writes: bool) -> Callable[..., Array]:
    dtype, device = like.dtype, like.device
    wide = torch.promote_types(dtype, torch.float32)

    def spelled_out(*args: Any, **_: Any) -> Array:
        operands = [
            x.to(dtype) if torch.is_tensor(x) else torch.full((), x, dtype=dtype, device=device)
            for x in args
        ]
        result = rule(*[x.to(wide) for x in operands]).to(dtype)
        return args[0].copy_(result) if writes else result

    return spelled_out


def _rounded(operand: Any, dtype: Any) -> Any:
    """Inductor would keep all the digits of a number beside a 16-bit array."""
    is_number = isinstance(operand, (int, float))
    return torch.tensor(operand, dtype=dtype, device="cpu").item() if is_number else operand


def precise(module: Any) -> Any:
    """Change a graph, and give it back."""
    for node in module.graph.nodes:
        like = node.meta.get("val")
        if getattr(node.target, "namespace", None) == "aten" and torch.is_tensor(like):
            name = node.target.overloadpacket.__name__
            if like.is_floating_point() and (rule := _rule_for(node, name.removesuffix("_"))):
                node.args = tuple([_rounded(x, like.dtype) for x in node.args])
                node.target = _spelled_out(rule, like, name.endswith("_"))
    module.recompile()
    return module
