"""The GPT-2 and ResNet examples, beside transformers and each framework's own kernels."""

import runpy
from pathlib import Path

import jax
import numpy as np
import tensorflow as tf
import torch
from jax import lax
from measuring import Case, Clock
from torch.nn import functional

import polyarray as pa

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
CLOCK = Clock(rounds=31, seconds_a_turn=0)


def native_resnet(conv, pool, relu, mean):
    """Give ResNet-18, with folded batch norms as in the example, from a framework's kernels."""

    def run(layers, x):
        x = pool(relu(conv(x, *layers["conv1"], 2, 3)))
        for stage, index in np.ndindex(4, 2):
            block, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
            y = relu(conv(x, *layers[f"{block}.conv1"], stride, 1))
            if stride == 2:
                x = conv(x, *layers[f"{block}.downsample.0"], 2, 0)
            x = relu(x + conv(y, *layers[f"{block}.conv2"], 1, 1))
        return mean(x) @ layers["fc"][0] + layers["fc"][1]

    return run


def around(width):
    return [(0, 0), (width, width), (width, width), (0, 0)]


def jax_conv(x, kernel, bias, stride, width):
    layouts = ("NHWC", "HWIO", "NHWC")
    pairs = around(width)[1:3]
    return lax.conv_general_dilated(x, kernel, [stride] * 2, pairs, None, None, layouts) + bias


ON_TORCH = native_resnet(
    functional.conv2d,
    lambda x: functional.max_pool2d(x, 3, 2, 1),
    torch.relu,
    lambda x: x.mean((2, 3)),
)
ON_JAX = native_resnet(
    jax_conv,
    lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), around(1)),
    jax.nn.relu,
    lambda x: x.mean((1, 2)),
)
ON_TENSORFLOW = native_resnet(
    lambda x, kernel, bias, step, width: tf.nn.bias_add(
        tf.nn.conv2d(x, kernel, step, around(width)), bias
    ),
    lambda x: tf.nn.max_pool2d(x, 3, 2, around(1)),
    tf.nn.relu,
    lambda x: tf.reduce_mean(x, (1, 2)),
)


def channels_second(x):
    if x.ndim < 4:
        return x
    return x.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


def resnet_cases():
    example = runpy.run_path(EXAMPLES / "resnet.py")
    stored = example["load"](example["fetch"]("timm/resnet18.a1_in1k", "model.safetensors"))
    images = np.random.default_rng(0).standard_normal((4, 224, 224, 3), "f")
    for framework in ("torch", "jax", "tensorflow"):
        given = pa.convert((stored, images), framework)
        if framework == "torch":
            ours, theirs = example["resnet"], ON_TORCH
            own = pa.nest.map(channels_second, given[0]), given[1].movedim(-1, 1)
        else:
            ours, own = pa.jit(example["resnet"]), given
            theirs = (
                jax.jit(ON_JAX)
                if framework == "jax"
                else tf.function(ON_TENSORFLOW, autograph=False)
            )
        calls = [lambda f=f, x=x: np.asarray(f(*x)) for f, x in ((ours, given), (theirs, own))]
        np.testing.assert_allclose(calls[0](), calls[1](), atol=1e-3)
        yield Case(f"ResNet-18 on {framework}, 4 images", "its own kernels", *calls, 0.95, CLOCK)


def gpt2_case():
    from transformers import GPT2LMHeadModel

    example = runpy.run_path(EXAMPLES / "gpt2.py")
    folder, tokens = example["fetch"]("distilbert/distilgpt2"), torch.arange(1000, 1064)
    with pa.use_backend("torch"):
        ours, theirs = example["GPT2"](folder), GPT2LMHeadModel.from_pretrained(folder)
    theirs.requires_grad_(False)
    label = "distilgpt2 on torch, 64 tokens"
    return Case(
        label, "transformers", lambda: ours(tokens), lambda: theirs(tokens[None]), 0.95, CLOCK
    )


def cases():
    yield gpt2_case()
    yield from resnet_cases()
