"""PyTorch's own kernels for `polyarray.ops`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from polyarray.backend import Array, Kernels
from polyarray_torch import _windows
from polyarray_torch._modes import PLAIN, differentiating

_functorch = torch._C._functorch


def _is_readable(x: Array) -> bool:
    """Tell whether a look at the values is cheap, and is missed by no recording."""
    return bool(
        not torch.compiler.is_dynamo_compiling()
        and type(x) in PLAIN
        and x.is_cpu
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._is_tracing()
        and _functorch.peek_interpreter_stack() is None
    )


def _has_open_size(x: Array) -> bool:
    return not all([isinstance(size, int) for size in x.shape])


def _masking(kernel: Callable[..., Array], x: Array, axis: int, fill: float) -> Array:
    """Run a kernel that gives NaN for a row of `-inf`, and put `fill` there."""
    if _is_readable(x):
        result = kernel(x, axis)
        if not math.isnan(result.detach().select(axis, 0).sum()):
            return result
    is_masked = x.detach().amax(axis, keepdim=True) == -math.inf
    return kernel(x.masked_fill(is_masked, 0), axis).masked_fill(is_masked, fill)


def _needs_only_a_first_gradient() -> bool:
    """Tell whether the running transforms ask no more than the fused attention has rules for."""
    if torch.compiler.is_dynamo_compiling():
        return True
    kinds = [level.key() for level in _functorch.get_interpreter_stack() or ()]
    is_plain = not kinds or (kinds == [_functorch.TransformType.Grad] and not differentiating.get())
    return bool(is_plain and torch.autograd.forward_ad._current_level < 0)


class TorchKernels(Kernels):
    relu = staticmethod(torch.relu)
    sigmoid = staticmethod(torch.sigmoid)
    erf = staticmethod(torch.erf)
    conv = staticmethod(_windows.conv)
    max_pool = staticmethod(_windows.max_pool)
    avg_pool = staticmethod(_windows.avg_pool)

    def softplus(self, x: Array) -> Array:
        return functional.softplus(x, 1, 40)  # The default threshold is too low for float64.

    def gelu(self, x: Array, approximate: bool) -> Array:
        form = "tanh" if approximate else "none"
        # The kernel and its gradient overflow for some numbers whose square does.
        if _is_readable(x) and math.isfinite(torch.linalg.vector_norm(x.detach())):
            return functional.gelu(x, approximate=form)
        return torch.where(x > 20, x, functional.gelu(x.clamp(-20, 20), approximate=form))

    def softmax(self, x: Array, axis: int) -> Array:
        return _masking(torch.softmax, x, axis, 0)

    def log_softmax(self, x: Array, axis: int) -> Array:
        return _masking(torch.log_softmax, x, axis, -math.inf)

    def logsumexp(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array | None:
        if x.element_size() < 4 or not _is_readable(x):
            return None
        result = torch.logsumexp(x, axes, keepdims)
        # A row of `-inf` has the right value, but a gradient of NaN.
        return None if x.requires_grad and not math.isfinite(result.detach().sum()) else result

    def layer_norm(self, x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
        return torch.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def top_k(self, x: Array, k: int) -> tuple[Array, Array]:
        if _is_readable(x) and k < x.shape[-1]:
            # The kernel breaks ties in any way. One more value shows whether there was one.
            values, indices = torch.topk(x, k + 1)
            best = values.narrow(-1, 0, k)
            if (best > values.narrow(-1, 1, k)).all():
                return best.contiguous(), indices.narrow(-1, 0, k).contiguous()
        values, indices = torch.sort(x, descending=True, stable=True)
        return values.narrow(-1, 0, k).clone(), indices.narrow(-1, 0, k).clone()

    def einsum(self, *arrays: Array, pattern: str) -> Array | None:
        # It would sum integers in int64, and plans its steps from the sizes.
        is_inexact = arrays[0].is_floating_point() or arrays[0].is_complex()
        fits = is_inexact and not any(map(_has_open_size, arrays))
        return torch.einsum(pattern, *arrays) if fits else None

    def pad(self, x: Array, widths: tuple[tuple[int, int], ...], value: Any) -> Array:
        return torch.constant_pad_nd(x, [end for ends in reversed(widths) for end in ends], value)

    def attention(
        self, q: Array, k: Array, v: Array, mask: Array | None, causal: bool
    ) -> Array | None:
        if not _needs_only_a_first_gradient() or (
            mask is not None and any(map(_has_open_size, (q, k)))
        ):
            return None
        if causal and mask is not None:
            mask, causal = mask & mask.new_ones(q.shape[1], k.shape[1]).tril(), False
        heads_first = [x.transpose(1, 2) for x in (q, k, v)]
        result = functional.scaled_dot_product_attention(*heads_first, mask, is_causal=causal)
        return result.transpose(1, 2)
