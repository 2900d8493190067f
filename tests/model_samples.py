"""Modules that hold each framework's own models.

`python tests/model_samples.py FOLDER`, run with a release installed, writes that release's files
for tests/compatibility. What the functions here make never changes.
"""

import sys
from pathlib import Path

import equinox
import jax
import keras
import numpy as np
import tensorflow as tf
import torch
from flax import nnx
from hosted import Holder


class Cached(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("cache", torch.zeros(2), persistent=False)
        self.again = self.weight

    def get_extra_state(self):
        return 0

    def set_extra_state(self, state):
        pass


def on_torch(fill):
    net = torch.nn.Sequential(Cached(), torch.compile(Cached()))
    tensors = [*net.parameters(), *net.buffers()]
    for index, tensor in enumerate(tensors):
        tensor.data.fill_(fill * index)
    module = Holder(
        net=torch.compile(net) if fill else net, adam=torch.optim.Adam(net.parameters())
    )
    return module, lambda module: [x.detach() for x in tensors]


def on_tensorflow(fill):
    layers = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), keras.layers.Dropout(0.5)])
    layers.set_weights([np.full((2, 2), fill), np.full(2, 2 * fill)])
    net = tf.Module()
    net.parts, net.stream = [tf.Variable(3.0 * fill), layers], tf.random.Generator.from_seed(0)
    return Holder(net=net, layers=layers), lambda module: [net.parts[0], *layers.get_weights()]


def on_jax(fill):
    tied = nnx.Sequential(*[nnx.Linear(2, 2, rngs=nnx.Rngs(fill + seed)) for seed in (0, 2)])
    tied.layers[1].kernel = tied.layers[0].kernel
    return Holder(a=equinox.nn.MLP(2, 1, 2, 1, key=jax.random.key(fill)), b=tied), jax.tree.leaves


def on_jax_with_text(fill):
    module = Holder(key=jax.random.key(fill), names=np.array(["é", str(fill)]), act=abs)
    return module, lambda module: [jax.random.key_data(module.key), module.names]


def on_torch_after_a_step(fill):
    net = torch.nn.Linear(1, 1, bias=False)
    net.weight.data.fill_(fill)
    adam = torch.optim.Adam(net.parameters())
    for _ in range(fill + 1):
        net.weight.grad = torch.ones(1, 1)
        adam.step()
    return Holder(net=net, adam=adam), lambda module: [*module.adam.state[net.weight].values()]


MAKERS = [on_torch, on_tensorflow, on_jax, on_jax_with_text, on_torch_after_a_step]
"""Each gives a Module, and a function that lists the values in one. The files have `fill=1`."""

if __name__ == "__main__":
    for make in MAKERS:
        make(1)[0].save(Path(sys.argv[1], f"{make.__name__}.safetensors"))
