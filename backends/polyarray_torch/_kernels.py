"""PyTorch's own kernels for `polyarray.ops`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from polyarray.backend import Array
from polyarray_torch import _windows
from polyarray_torch._attention import attention
from polyarray_torch._dtypes import is_inexact
from polyarray_torch._modes import is_readable


def _masking(kernel: Callable[..., Array], x: Array, axis: int, fill: float) -> Array:
    """Run a kernel that gives NaN for a row of `-inf`, and put `fill` there."""
    if is_readable(x):
        # The operand is quicker to look at than the result, which other cores have just written.
        starts_open = x.detach().select(axis, 0).sum().item() > -math.inf
        result = kernel(x, axis)
        if starts_open or not math.isnan(result.detach().select(axis, 0).sum()):
            return result
    is_masked = x.detach().amax(axis, keepdim=True) == -math.inf
    return kernel(x.masked_fill(is_masked, 0), axis).masked_fill(is_masked, fill)


class TorchKernels:
    relu = staticmethod(torch.relu)
    sigmoid = staticmethod(torch.sigmoid)
    erf = staticmethod(torch.erf)
    attention = staticmethod(attention)
    conv = staticmethod(_windows.conv)
    max_pool = staticmethod(_windows.max_pool)
    avg_pool = staticmethod(_windows.avg_pool)

    def softplus(self, x: Array) -> Array:
        return functional.softplus(x, 1, 40)  # The default threshold is too low for float64.

    def gelu(self, x: Array, approximate: bool) -> Array:
        form = "tanh" if approximate else "none"
        # The kernel and its gradient overflow for some numbers whose square does.
        if is_readable(x) and math.isfinite(torch.linalg.vector_norm(x.detach())):
            return functional.gelu(x, approximate=form)
        return torch.where(x > 20, x, functional.gelu(x.clamp(-20, 20), approximate=form))

    def softmax(self, x: Array, axis: int) -> Array:
        return _masking(torch.softmax, x, axis, 0)

    def log_softmax(self, x: Array, axis: int) -> Array:
        return _masking(torch.log_softmax, x, axis, -math.inf)

    def logsumexp(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array | None:
        if x.element_size() < 4 or not is_readable(x):
            return None
        if not x.requires_grad:
            return torch.logsumexp(x, axes, keepdims)
        # The kernel's gradient is `exp(x - result)`, and a large result has lost the digits for it.
        peak = x.detach().amax(axes, keepdim=True)
        if not math.isfinite(peak.sum()):
            return None
        result = (x - peak).exp().sum(axes, keepdim=True).log() + peak
        return result if keepdims else result.squeeze(axes)

    def layer_norm(self, x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
        return torch.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def top_k(self, x: Array, k: int) -> tuple[Array, Array]:
        if is_readable(x) and k < x.shape[-1]:
            # The kernel breaks ties in any way. One more value shows whether there was one.
            values, indices = torch.topk(x, k + 1)
            best = values.narrow(-1, 0, k)
            if (best > values.narrow(-1, 1, k)).all():
                return best.contiguous(), indices.narrow(-1, 0, k).contiguous()
        values, indices = torch.sort(x, descending=True, stable=True)
        return values.narrow(-1, 0, k).clone(), indices.narrow(-1, 0, k).clone()

    def einsum(self, *arrays: Array, pattern: str) -> Array | None:
        # It would sum integers in int64, and plans its steps from the sizes.
        is_sized = all(isinstance(size, int) for x in arrays for size in x.shape)
        return torch.einsum(pattern, *arrays) if is_inexact(arrays[0]) and is_sized else None

    def pad(self, x: Array, widths: tuple[tuple[int, int], ...], value: Any) -> Array:
        return torch.constant_pad_nd(x, [end for ends in reversed(widths) for end in ends], value)
