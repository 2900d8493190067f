"""Each function by its definition, in float64 and with loops. It shares nothing with polyarray."""

import functools
import math

import numpy as np

einsum = np.einsum


def erf(x):
    return np.vectorize(math.erf, [float])(x)


def relu(x):
    return x * (x > 0)


def softplus(x):
    return np.logaddexp(x, 0)


def sigmoid(x):
    return np.exp(-softplus(-x))


def silu(x):
    return x * sigmoid(x)


def gelu(x, approximate=False):
    if approximate:
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * (1 + erf(x / math.sqrt(2))) / 2


def logsumexp(x, axis=None, keepdims=False):
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    result = functools.reduce(lambda y, i: np.logaddexp.reduce(y, i, keepdims=True), axes, x)
    return result if keepdims else result.squeeze(tuple(axes))


def log_softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        return np.where(x == -np.inf, x, x - logsumexp(x, axis, True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def top_k(x, k):
    indices = np.empty((*x.shape[:-1], k), int)
    for row in np.ndindex(x.shape[:-1]):
        indices[row] = sorted(range(x.shape[-1]), key=lambda i, row=row: -x[row][i])[:k]
    return np.take_along_axis(x, indices, -1), indices


def one_hot(indices, n, dtype):
    rows = [[index == i for i in range(n)] for index in indices.ravel().tolist()]
    return np.array(rows, dtype).reshape(*indices.shape, n)


def pad(x, widths, value=0):
    return np.pad(x, widths, constant_values=value)


def over_windows(reduce, channels, x, window, stride, padding, dilation=1):
    """Call `reduce` at each place with the entries of `x` there, by offset in the window."""
    space = np.array(x.shape[1:-1])
    window, stride, dilation = (np.broadcast_to(v, len(space)) for v in (window, stride, dilation))
    span = (window - 1) * dilation + 1
    if padding == "same":
        counts = np.ceil(space / stride).astype(int)
        before = np.maximum((counts - 1) * stride + span - space, 0) // 2
    else:
        before, after = np.broadcast_to(0 if padding == "valid" else padding, (len(space), 2)).T
        counts = (before + space + after - span) // stride + 1
    result = np.zeros((len(x), *counts, channels))
    for place in np.ndindex(*counts):
        spots = {at: place * stride - before + at * dilation for at in np.ndindex(*window)}
        inside = {at: x[:, *i] for at, i in spots.items() if (i >= 0).all() and (i < space).all()}
        result[:, *place] = reduce(inside)
    return result


def conv(x, kernel, stride=1, padding="valid", dilation=1, groups=1):
    *window, inputs, outputs = kernel.shape
    dense = np.zeros((*window, inputs * groups, outputs))
    for output in range(outputs):
        first = output // (outputs // groups) * inputs
        dense[..., first : first + inputs, output] = kernel[..., output]

    def weighted(entries):
        return sum(entry @ dense[at] for at, entry in entries.items())

    return over_windows(weighted, outputs, x, window, stride, padding, dilation)


def conv_transpose(x, kernel, stride=1, padding="valid", dilation=1, groups=1):
    *window, inputs, outputs = kernel.shape
    space = np.array(x.shape[1:-1])
    stride, dilation = (np.broadcast_to(v, len(space)) for v in (stride, dilation))
    span = (np.array(window) - 1) * dilation + 1
    if padding == "same":
        before, sizes = np.maximum(span - stride, 0) // 2, space * stride
    else:
        before, after = np.broadcast_to(0 if padding == "valid" else padding, (len(space), 2)).T
        sizes = (space - 1) * stride + span - before - after
    result = np.zeros((len(x), *sizes, outputs))
    first = np.arange(outputs) // (outputs // groups) * inputs
    for place in np.ndindex(*space):
        seen = x[:, *place][:, first + np.arange(inputs)[:, None]]
        for at in np.ndindex(*window):
            i = place * stride - before + at * dilation
            if (i >= 0).all() and (i < sizes).all():
                result[:, *i] += (seen * kernel[at]).sum(1)
    return result


def pool(reduce, x, window, stride=None, padding="valid"):
    def reduced(entries):
        return reduce(list(entries.values()), axis=0)

    return over_windows(reduced, x.shape[-1], x, window, stride or window, padding)


max_pool, avg_pool = functools.partial(pool, np.max), functools.partial(pool, np.mean)


def attention(q, k, v, mask=True, causal=False, bias=0.0):
    batch, queries, heads, depth = q.shape
    k, v = (x.repeat(heads // x.shape[2], axis=2) for x in (k, v))
    bias = np.broadcast_to(bias, (batch, heads, queries, k.shape[1]))
    mask = np.broadcast_to(mask, (batch, heads, queries, k.shape[1]))
    result = np.zeros((batch, queries, heads, v.shape[3]))
    for b, h, i in np.ndindex(batch, heads, queries):
        seen = [j for j in range(k.shape[1]) if mask[b, h, i, j] and (j <= i or not causal)]
        if seen:
            scores = k[b, seen, h] @ q[b, i, h] / math.sqrt(depth) + bias[b, h, i, seen]
            result[b, i, h] = softmax(scores) @ v[b, seen, h]
    return result
