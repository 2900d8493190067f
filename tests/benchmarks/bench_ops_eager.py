"""Eager calls of `polyarray.ops` on small arrays, beside the same in `keras.ops`.

Keras fixes its backend on import, so each backend is measured in a process of its own.
"""

import functools
import json
import os
import subprocess
import sys

import numpy as np
from measuring import Case, Clock

import polyarray as pa
from polyarray import ops

ROWS, IMAGE, HEADS = (4, 16), (1, 8, 8, 4), (1, 4, 2, 8)
CALLS = {
    # Ours: the name in Keras, then the arguments, in which a tuple is an array's shape.
    "relu": ("relu", ROWS),
    "sigmoid": ("sigmoid", ROWS),
    "softplus": ("softplus", ROWS),
    "erf": ("erf", ROWS),
    "gelu": ("gelu", ROWS, True),
    "softmax": ("softmax", ROWS),
    "log_softmax": ("log_softmax", ROWS),
    "logsumexp": ("logsumexp", ROWS, 1),
    "layer_norm": ("layer_normalization", ROWS, (16,), (16,)),
    "top_k": ("top_k", ROWS, 3),
    "einsum": ("einsum", "ij,kj->ik", ROWS, ROWS),
    "one_hot": ("one_hot", np.int32([3, 1, 4]), 8),
    "pad": ("pad", ROWS, [[1, 1], [2, 0]]),
    "conv": ("conv", IMAGE, (3, 3, 4, 4), 1, "same"),
    "max_pool": ("max_pool", IMAGE, 2, 2),
    "avg_pool": ("average_pool", IMAGE, 2, 2),
    "attention": ("dot_product_attention", HEADS, HEADS, HEADS),
}


def measure(backend):
    import jax
    import keras

    def call(fn, arguments):
        if backend == "jax":
            return lambda: jax.block_until_ready(fn(*arguments))
        return lambda: fn(*arguments)

    rng, clock, results = np.random.default_rng(0), Clock(rounds=15, seconds_a_turn=0.002), {}
    for name, (peer, *given) in CALLS.items():
        given = [rng.standard_normal(x, "f") if isinstance(x, tuple) else x for x in given]
        sides = getattr(ops, name), getattr(keras.ops, peer)
        results[name] = clock.compare(*[call(fn, pa.convert(given, backend)) for fn in sides])
    return results


@functools.cache
def measured(backend):
    environment = {**os.environ, "KERAS_BACKEND": backend}
    output = subprocess.check_output([sys.executable, __file__, backend], env=environment)
    return json.loads(output.splitlines()[-1])


class InAnotherProcess(Clock):
    def compare(self, backend, name):
        return measured(backend)[name]


def cases():
    for backend in ("numpy", "tensorflow", "jax", "torch"):
        for name, (peer, *_) in CALLS.items():
            label = f"{name} on {backend}"
            yield Case(label, f"keras.ops.{peer}", backend, name, 1, InAnotherProcess())


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
