"""`remat` and `custom_gradient` among the frameworks' own models and tools."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import polyarray as pa


@pytest.mark.parametrize("casts", [False, True])
def test_backward_reaches_a_torch_model_and_keeps_only_the_inputs(casts):
    net = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    x, kept, found = torch.ones(5, 2), [], []
    for fn in (net, pa.remat(net)):
        kept.clear()
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t)
        with hooks, torch.autocast("cpu", enabled=casts):
            y = fn(x).sum()
        found.append(torch.autograd.grad(y, list(net.parameters())))
    torch.testing.assert_close(*found)
    assert (5, 64) not in [t.shape for t in kept]
    assert all(type(p) is torch.nn.Parameter for p in net.parameters())


def test_a_tape_reaches_a_keras_layer():
    layer, x = keras.layers.Dense(2, "tanh"), tf.ones((1, 3))

    def gradient(fn):
        with tf.GradientTape() as tape:
            y = fn(x)
        return tape.gradient(y, layer.trainable_variables)[0]

    for run in (gradient, tf.function(gradient)):
        np.testing.assert_allclose(run(pa.remat(layer)), gradient(layer), 1e-6)


def test_tensorflows_own_map_does_not_drop_a_custom_gradient_in_silence():
    reversed_ = pa.custom_gradient(lambda x: (x, lambda cotangent: (-cotangent,)))
    with pytest.raises(LookupError, match=r"use pa\.vmap"):
        pa.grad(lambda x: tf.reduce_sum(tf.vectorized_map(reversed_, x)))(tf.ones(2))
