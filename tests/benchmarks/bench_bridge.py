"""A value and its gradient across frameworks, on a million elements, beside hand-written wrappers.

The wrappers are as safe as `pa.bridge`: they copy what torch could write to, and share the rest.
"""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch
from measuring import Case, Clock

import polyarray as pa

METER = Clock(40, 0.02)


def in_jax(x):
    return jnp.tanh(x) * x


def in_torch(x):
    return torch.tanh(x) * x


def to_jax(tensor):
    return jnp.from_dlpack(tensor.detach().clone(memory_format=torch.contiguous_format))


def to_torch(array):
    return torch.from_dlpack(array).clone()


class JaxFromTorch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y, ctx.pullback = jax.vjp(in_jax, to_jax(x))
        return to_torch(y)

    @staticmethod
    def backward(ctx, cotangent):
        return to_torch(ctx.pullback(to_jax(cotangent))[0])


@jax.custom_vjp
def torch_from_jax(x):
    return to_jax(in_torch(to_torch(x)))


def _forward(x):
    y, pullback = torch.func.vjp(in_torch, to_torch(x))
    return to_jax(y), jax.tree_util.Partial(pullback)


torch_from_jax.defvjp(_forward, lambda pullback, c: (to_jax(pullback(to_torch(c))[0]),))


@tf.custom_gradient
def jax_from_tensorflow(x):
    def back(array):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())

    y, pullback = jax.vjp(in_jax, jnp.from_dlpack(x))
    return back(y), lambda cotangent: back(pullback(jnp.from_dlpack(cotangent))[0])


def by_backward(fn, x):
    return torch.autograd.grad(fn(x.requires_grad_()).sum(), x)


def by_jax_grad(fn, x):
    return jax.grad(lambda x: fn(x).sum())(x).block_until_ready()


def by_tape(fn, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(fn(x))
    return tape.gradient(total, x)


def cases():
    yield compare("torch", by_backward, "jax", in_jax, JaxFromTorch.apply)
    yield compare("jax", by_jax_grad, "torch", in_torch, torch_from_jax)
    yield compare("tensorflow", by_tape, "jax", in_jax, jax_from_tensorflow)


def compare(caller, differentiate, home, fn, by_hand):
    x, bridged = (
        pa.convert(np.linspace(-1, 1, 10**6, dtype=np.float32), caller),
        pa.bridge(fn, home),
    )
    return Case(
        f"{caller} calls {home}",
        "a hand-written wrapper",
        lambda: differentiate(bridged, x),
        lambda: differentiate(by_hand, x),
        1 / 1.2,
        METER,
    )
