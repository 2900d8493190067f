"""TensorFlow's own kernels for `polyarray.ops`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from polyarray.backend import Array
from polyarray_tf import _windows, xp
from polyarray_tf._bodies import unconverted
from polyarray_tf._kinds import is_eager
from polyarray_tf._private import is_in_xla
from polyarray_tf._windows import is_precise
from polyarray_tf.xp._recording import is_rewritten

raw = tf.raw_ops
_LARGE = 2**16
"""From this many elements, a branch in a graph costs less than a pass over them."""


def _values(x: Array) -> Any:
    """View the values if that is cheap, and is missed by no graph. Otherwise give `None`."""
    is_readable = is_eager(x) and tf.executing_eagerly() and "CPU" in x.device
    return np.asarray(x) if is_readable else None


def _masking(kernel: Callable[..., Array], x: Array, axis: int, fill: float) -> Array | None:
    """Run a kernel of the last axis that gives NaN for a row of `-inf`, and put `fill` there."""
    if not is_precise(x):
        return None
    if axis != len(x.shape) - 1:
        return xp.moveaxis(
            _masking(kernel, xp.moveaxis(x, axis, -1), len(x.shape) - 1, fill), -1, axis
        )
    if _values(x) is not None:
        result = kernel(logits=x)
        if not math.isnan(np.asarray(result)[..., 0].sum()):
            return result
    is_masked = xp.equal(xp.max(tf.stop_gradient(x), axis=-1, keepdims=True), -math.inf)
    return xp.where(is_masked, fill, kernel(logits=xp.where(is_masked, 0.0, x)))


def _spelt_softmax(x: Array, axis: int) -> Array:
    """It takes fewer passes than selections around the kernel."""
    peak = tf.reduce_max(tf.stop_gradient(x), axis, keepdims=True)
    powers = tf.exp(x - tf.maximum(peak, x.dtype.min))
    return powers * (1 / tf.maximum(tf.reduce_sum(powers, axis, keepdims=True), 0.5))


def _branching_softmax(x: Array) -> Array:
    """Run the kernel if no row starts with a mask.

    A `tf.cond` has neither vectorized nor forward-mode gradients, so this gives its own. The branch
    must still be right without that, since `tf.vectorized_map` drops it.
    """

    def forward(logits: Array) -> tuple[Array, Callable[[Array], Array]]:
        branches = [lambda: _spelt_softmax(logits, -1), lambda: raw.Softmax(logits=logits)]
        return tf.cond(tf.reduce_any(logits[..., 0] == -math.inf), *branches), backward

    def backward(seed: Array) -> Array:
        return (seed - tf.reduce_sum(seed * result, -1, keepdims=True)) * result

    result = tf.custom_gradient(unconverted(forward))(x)
    return result


class TensorFlowKernels:
    conv = staticmethod(_windows.conv)
    max_pool = staticmethod(_windows.max_pool)
    avg_pool = staticmethod(_windows.avg_pool)

    def relu(self, x: Array) -> Array | None:
        return tf.nn.relu(x) if x.dtype.is_floating else None

    def sigmoid(self, x: Array) -> Array:
        return raw.Sigmoid(x=x)

    def softplus(self, x: Array) -> Array | None:
        return raw.Softplus(features=x) if is_precise(x) else None

    def erf(self, x: Array) -> Array:
        # In float64 the kernel gives NaN for an infinity.
        return raw.Erf(x=xp.clip(x, -30.0, 30.0) if x.dtype is tf.float64 else x)

    def softmax(self, x: Array, axis: int) -> Array | None:
        if tf.inside_function() and is_precise(x):
            is_large = axis == len(x.shape) - 1 and (x.shape.num_elements() or 0) >= _LARGE
            if is_large and not (is_rewritten() or is_in_xla()):
                return _branching_softmax(x)
            return _spelt_softmax(x, axis)
        return _masking(raw.Softmax, x, axis, 0.0)

    def log_softmax(self, x: Array, axis: int) -> Array | None:
        return _masking(raw.LogSoftmax, x, axis, -math.inf)

    def top_k(self, x: Array, k: int) -> tuple[Array, Array] | None:
        if not x.dtype.is_floating or x.dtype is tf.float64 or k == 0:
            return None
        values = _values(x)
        if values is not None and not math.isnan(values.max(initial=0)):
            best, indices = raw.TopKV2(input=x, k=k)  # With int64 indices it has no gradient.
            return best, raw.Cast(x=indices, DstT=tf.int64)
        # One NaN would disorder the numbers around it. In float64 there is room above them.
        wide = tf.cast(tf.stop_gradient(x), tf.float64)
        keys = xp.where(xp.isnan(wide), math.inf, xp.minimum(wide, 1e300))
        indices = raw.TopKV2(input=keys, k=k).indices
        return xp.take_along_axis(x, indices), tf.cast(indices, tf.int64)

    def einsum(self, *arrays: Array, pattern: str) -> Array | None:
        terms = pattern.partition("->")[0].split(",")
        # XLA takes no diagonals.
        has_diagonal = any(len(set(term)) < len(term) for term in terms)
        if has_diagonal or not is_precise(arrays[0]) or arrays[0].dtype.is_unsigned:
            return None
        if len(arrays) > 2:
            return tf.einsum(pattern, *arrays)
        return raw.Einsum(inputs=arrays, equation=pattern)

    def one_hot(self, indices: Array, n: int, dtype: Any) -> Array:
        on, off = (np.array(value, dtype.as_numpy_dtype) for value in (1, 0))
        return raw.OneHot(
            indices=indices, depth=n, on_value=tf.constant(on), off_value=tf.constant(off)
        )

    def pad(self, x: Array, widths: tuple[tuple[int, int], ...], value: complex) -> Array | None:
        if len(widths) > 6:
            return None
        paddings = np.array(widths, np.int32)
        return raw.PadV2(
            input=x, paddings=paddings, constant_values=xp.asarray(value, dtype=x.dtype)
        )

    def attention(
        self, q: Array, k: Array, v: Array, mask: Array | None, causal: bool
    ) -> Array | None:
        """Find the queries that attend to no key in the mask, which is smaller than the scores."""
        if not is_precise(q) or 0 in k.shape.as_list():
            return None
        scores = raw.Einsum(
            inputs=[xp.multiply(q, q.shape[3] ** -0.5), k], equation="bqhd,bkhd->bhqk"
        )
        attends = None
        if causal:
            lengths = [tf.shape(x)[1] if x.shape[1] is None else x.shape[1] for x in (q, k)]
            seen = xp.tril(xp.ones(tuple(lengths), dtype=tf.bool))
        if mask is not None:
            seen = xp.logical_and(mask, seen) if causal else mask
            attends = xp.any(seen, axis=-1, keepdims=True)
            seen = xp.logical_or(seen, xp.logical_not(attends))
        if causal or mask is not None:
            scores = xp.add(scores, xp.where(seen, xp.asarray(0.0, dtype=q.dtype), -math.inf))
        result = raw.Einsum(inputs=[raw.Softmax(logits=scores), v], equation="bhqk,bkhd->bqhd")
        return result if attends is None else xp.where(xp.moveaxis(attends, 1, 2), result, 0.0)
