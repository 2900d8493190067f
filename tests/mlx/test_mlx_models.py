"""A Module that holds an `mlx.nn.Module`."""

import mlx.core as mx
import mlx.nn
import mlx.optimizers
import numpy as np
import pytest
from support import host, plain

import polyarray as pa


class Holder(pa.Module):
    def __init__(self, *layers):
        self.net = mlx.nn.Sequential(*layers)

    def __call__(self, x):
        return self.net(x)


def loss(model):
    return mx.sum(model(mx.array([[1.0, 2.0]])))


def test_its_gradient_is_mlxs_own_and_an_optimizer_follows_it():
    model = Holder(mlx.nn.Linear(2, 2), mlx.nn.Linear(2, 1))
    expected = mlx.nn.value_and_grad(model.net, loss)(model.net)[1]
    grads = pa.jit(pa.grad(loss))(model)
    assert plain(grads.net.parameters()) == plain(expected)
    new, _ = pa.optim.SGD(model, 0.5).update(model, grads)
    np.testing.assert_allclose(host(new.net.layers[1].bias), host(model.net.layers[1].bias) - 0.5)


def test_a_write_from_either_side_shows_on_the_other():
    layer = mlx.nn.Linear(2, 1)
    model = Holder(layer)
    compiled, bias = pa.jit(lambda: loss(model)), model.get_params()[0]
    model.set_param_values([1, 1, 1])
    assert (plain(layer.weight), plain(compiled())) == ([[1, 1]], 4)
    layer.update({"bias": mx.array([5.0])})
    assert (plain(bias.value), plain(compiled())) == ([5], 8)


def test_what_mlx_has_frozen_is_no_parameter():
    model = Holder(mlx.nn.Linear(2, 1).freeze(keys="bias"))
    assert len(model.get_param_values()) == 2
    assert plain(pa.grad(loss)(model).net.layers[0].parameters()) == {
        "weight": [[1, 2]],
        "bias": [0],
    }


def test_a_layer_of_two_models_is_never_untied():
    model = Holder(mlx.nn.Linear(2, 1))
    model.other = mlx.nn.Sequential(model.net.layers[0])
    for derive in (pa.jit(pa.grad(loss)), lambda model: pa.nest.map(abs, model)):
        with pytest.raises(pa.NestError, match="one variable in two models"):
            derive(model)


def test_a_bare_model_keeps_what_does_not_train():
    norm = mlx.nn.BatchNorm(2)
    with pytest.raises(pa.BackendError, match="changed the BatchNorm"):
        pa.jit(lambda norm: norm(mx.ones((3, 2))))(norm)
    opt = pa.optim.AdamW(norm, 1, weight_decay=1)
    new, _ = opt.update(norm, pa.nest.map(mx.zeros_like, norm))
    assert plain([new.weight, new.running_var]) == [[0, 0], [1, 1]]


def test_jit_follows_the_training_mode():
    model, compiled = Holder(mlx.nn.Linear(2, 1), mlx.nn.Dropout(0.5)), pa.jit(loss)
    model.set_param_values([1, 1, 1])
    assert plain(compiled(model)) in (0, 8)
    model.net.eval()
    assert plain(compiled(model)) == 4


def test_a_layer_that_updates_its_statistics_is_refused():
    with pytest.raises(pa.BackendError, match="must be pure"):
        pa.jit(Holder(mlx.nn.BatchNorm(2)))(mx.ones((3, 2)))


def test_a_layer_in_two_places_is_refused():
    layer = mlx.nn.Linear(2, 2)
    with pytest.raises(pa.NestError, match="one layer in two places"):
        pa.grad(loss)(Holder(layer, layer))


@pytest.mark.usefixtures("unfused")
@pytest.mark.parametrize("wrap", [pa.jit, lambda fn: fn])
def test_adam_trains_it_as_mlxs_own_does(wrap):
    def build():
        mx.random.seed(0)
        return Holder(mlx.nn.Embedding(3, 2), mlx.nn.Linear(2, 1).freeze(keys="bias"))

    def cost(model, tokens):
        return mx.sum(model(tokens))

    @wrap
    def step(model, adam, tokens):
        return adam.update(model, pa.grad(cost)(model, tokens))

    model, twin, tokens = build(), build().net, mx.array([2, 0, 2])
    adam, own = pa.optim.Adam(model, 0.1), mlx.optimizers.Adam(0.1, bias_correction=True)
    for _ in range(3):
        model, adam = step(model, adam, tokens)
        own.update(twin, mlx.nn.value_and_grad(twin, cost)(twin, tokens)[1])
    for ours, theirs in zip(*map(pa.nest.leaves, (model.net, twin)), strict=True):
        np.testing.assert_allclose(host(ours), host(theirs), atol=1e-5)
