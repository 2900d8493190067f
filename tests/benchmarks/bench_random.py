"""Drawing uniform floats on the CPU."""

import jax
import numpy as np
import tensorflow as tf
import torch
from measuring import Case

from polyarray import random

MILLION = 1_000_000


def cases():
    rng, typed, generator = (
        np.random.default_rng(0),
        jax.random.key(0),
        tf.random.Generator.from_seed(0),
    )
    peers = {
        "numpy": ("Generator.random", lambda: rng.random(MILLION, np.float32)),
        "torch": ("torch.rand", lambda: torch.rand(MILLION)),
        "jax": ("jax.random", lambda: jax.random.uniform(typed, (MILLION,)).block_until_ready()),
        "tensorflow": ("tf.random.Generator", lambda: generator.uniform([MILLION])),
    }
    for backend, (peer, theirs) in peers.items():
        yield Case(f"a million floats on {backend}", peer, draw(backend, MILLION), theirs, 0.7)
    for backend in ("numpy", "torch"):
        label = f"256 floats on {backend}"
        yield Case(label, "torch.rand", draw(backend, 256), lambda: torch.rand(256), 0.1)


def draw(backend, count):
    key = random.key(0, backend=backend, device="cpu")
    if backend == "jax":
        return lambda: random.uniform(key, (count,)).block_until_ready()
    return lambda: random.uniform(key, (count,))
