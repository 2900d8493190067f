"""`polyarray.ops` at the sizes of real models, beside each framework's own kernel.

torch runs eagerly, and JAX and TensorFlow compile both sides. Each peer has its fastest layout.
"""

import functools

import jax
import numpy as np
import tensorflow as tf
import torch
from jax import lax
from measuring import Case, Clock
from torch.nn import functional

import polyarray as pa
from polyarray import ops

CLOCK = Clock(rounds=25, seconds_a_turn=0.005)
SHAPES = {
    "conv": [(8, 28, 28, 128), (3, 3, 128, 128)],
    "max_pool": [(8, 112, 112, 64)],
    "avg_pool": [(8, 56, 56, 128)],
    "attention": [(2, 256, 12, 64)] * 3,
    "layer_norm": [(8, 256, 768), (768,), (768,)],
    "softmax": [(4, 12, 256, 256)],
}
OURS = {
    "conv": functools.partial(ops.conv, padding="same"),
    "max_pool": functools.partial(ops.max_pool, window=3, stride=2, padding="same"),
    "avg_pool": functools.partial(ops.avg_pool, window=2),
    "attention": functools.partial(ops.attention, causal=True),
    "layer_norm": ops.layer_norm,
    "softmax": ops.softmax,
}


def tf_attention(q, k, v):
    scores = tf.einsum("bqhd,bkhd->bhqk", q / 8, k)
    hidden = 1 - tf.linalg.band_part(tf.ones(scores.shape[2:]), -1, 0)
    return tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(scores - 1e9 * hidden), v)


def tf_layer_norm(x, weight, bias):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), bias, weight, 1e-5)


def jax_pool(x, start, join, size):
    return lax.reduce_window(x, start, join, (1, size, size, 1), (1, 2, 2, 1), "SAME")


NATIVE = {
    "torch": {
        "conv": functools.partial(functional.conv2d, padding=1),
        "max_pool": lambda x: functional.max_pool2d(x, 3, 2, ceil_mode=True),
        "avg_pool": lambda x: functional.avg_pool2d(x, 2),
        "attention": functools.partial(functional.scaled_dot_product_attention, is_causal=True),
        "layer_norm": lambda x, weight, bias: functional.layer_norm(x, [768], weight, bias),
        "softmax": lambda x: torch.softmax(x, -1),
    },
    "jax": {
        "conv": lambda x, kernel: lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        "max_pool": lambda x: jax_pool(x, -np.inf, lax.max, 3),
        "avg_pool": lambda x: jax_pool(x, 0.0, lax.add, 2) / 4,
        "attention": functools.partial(jax.nn.dot_product_attention, is_causal=True),
        "layer_norm": lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        "softmax": jax.nn.softmax,
    },
    "tensorflow": {
        "conv": lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
        "max_pool": lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
        "avg_pool": lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
        "attention": tf_attention,
        "layer_norm": tf_layer_norm,
        "softmax": tf.nn.softmax,
    },
}


def in_torchs_layout(name, arrays):
    if name == "attention":
        return [x.transpose(1, 2) for x in arrays]
    if name in ("layer_norm", "softmax"):
        return arrays
    x, *kernels = arrays
    weights = [k.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last) for k in kernels]
    return [x.movedim(-1, 1), *weights]


def on_torch(fn, arrays, backward):
    if not backward:
        return lambda: fn(*arrays)
    inputs, seed = [x.detach().requires_grad_() for x in arrays], fn(*arrays)
    return lambda: torch.autograd.grad(fn(*inputs), inputs, seed)


def on_jax(fn, arrays, backward):
    def both(seed, *inputs):
        result, pullback = jax.vjp(fn, *inputs)
        return result, pullback(seed)

    compiled, given = (jax.jit(both), [fn(*arrays), *arrays]) if backward else (jax.jit(fn), arrays)
    return lambda: jax.block_until_ready(compiled(*given))


def on_tensorflow(fn, arrays, backward, wrap=tf.function):
    def both(seed, *inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = fn(*inputs)
        return result, tape.gradient(result, inputs, seed)

    compiled, given = (wrap(both), [fn(*arrays), *arrays]) if backward else (wrap(fn), arrays)
    return lambda: compiled(*given)


def on_one_thread(fn, *arrays):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    fn(*arrays)
    torch.set_num_threads(threads)


def cases():
    rng = np.random.default_rng(0)
    data = {name: [rng.standard_normal(s, "f") for s in shapes] for name, shapes in SHAPES.items()}
    runners = [("torch", on_torch), ("jax", on_jax), ("tensorflow", on_tensorflow)]
    runners.append(("tensorflow, eagerly", functools.partial(on_tensorflow, wrap=lambda fn: fn)))
    for label, runner in runners:
        framework = label.partition(",")[0]
        for name in SHAPES if label == framework else ["softmax"]:
            arrays = pa.convert(data[name], framework)
            theirs = in_torchs_layout(name, arrays) if framework == "torch" else arrays
            for backward in (False, True):
                yield Case(
                    f"{name}{' and its gradient' * backward} on {label}",
                    "its own kernel",
                    runner(OURS[name], arrays, backward),
                    runner(NATIVE[framework][name], theirs, backward),
                    0.95 if name == "softmax" else 0.9,
                    CLOCK,
                )
    deep = [torch.randn(1, 7, 7, 512), torch.randn(3, 3, 512, 512)]
    sides = [(OURS["conv"], deep), (NATIVE["torch"]["conv"], in_torchs_layout("conv", deep))]
    calls = [on_torch(*side, backward=False) for side in sides]
    yield Case("conv of one 7x7x512 image on torch", "its own kernel", *calls, 0.95, CLOCK)
    tensors = in_torchs_layout("conv", pa.convert(data["conv"], "torch"))
    yield Case(
        "conv on numpy",
        "torch on one thread",
        lambda: OURS["conv"](*data["conv"]),
        lambda: on_one_thread(NATIVE["torch"]["conv"], *tensors),
        0.25,
        CLOCK,
    )
