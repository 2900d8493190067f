"""A jitted training step on MLX, against the same step written for `mx.compile`."""

import itertools

import mlx.core as mx
import numpy as np
from measuring import Case

import polyarray as pa


class Net(pa.Module):
    def __init__(self, layers):
        self.layers = pa.nest.map(lambda x: pa.variable(x, backend="mlx"), layers)


def _loss(xp, relu, layers, x, y):
    for w, b in layers[:-1]:
        x = relu(x @ w + b)
    return xp.mean(xp.square(x @ layers[-1][0] + layers[-1][1] - y))


def _case(width, rows):
    rng, sizes = np.random.default_rng(0), [32, width, width, 8]
    layers = [
        [np.float32(rng.normal(0, m**-0.5, (m, n))), np.zeros(n, np.float32)]
        for m, n in itertools.pairwise(sizes)
    ]
    x, y = [mx.array(np.float32(rng.normal(size=(rows, n)))) for n in (32, 8)]

    def loss(net, x, y):
        own = [[w.value, b.value] for w, b in net.layers]
        return _loss(pa.array_namespace(x), pa.ops.relu, own, x, y)

    @pa.jit
    def step(net, x, y):
        value, grads = pa.value_and_grad(loss)(net, x, y)
        return pa.nest.map(lambda w, g: w - 1e-3 * g, net, grads), value

    @mx.compile
    def native_step(own, x, y):
        value, grads = mx.value_and_grad(lambda p: _loss(mx, lambda h: mx.maximum(h, 0), p, x, y))(
            own
        )
        return [[w - 1e-3 * g for w, g in zip(*pair)] for pair in zip(own, grads)], value

    state = {"ours": Net(layers), "theirs": pa.convert(layers, "mlx")}

    def ours():
        state["ours"], value = step(state["ours"], x, y)
        mx.eval(value, pa.nest.leaves(state["ours"]))

    def theirs():
        state["theirs"], value = native_step(state["theirs"], x, y)
        mx.eval(value, state["theirs"])

    return Case(f"MLP step, width {width}, batch {rows}", "mx.compile", ours, theirs, 1 / 1.1)


def cases():
    return [_case(64, 32), _case(256, 256)]
