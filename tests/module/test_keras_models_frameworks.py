"""Gradients and updates of Keras models, against `train_on_batch`, on each of its frameworks."""

import functools

import keras
import numpy as np
import pytest
from hosted import Holder
from keras import layers
from support import python

import polyarray as pa
from polyarray import nest, optim

HOME = keras.backend.backend()
X, Y = np.random.default_rng(0).normal(size=(2, 8, 4)).astype(np.float32)
jit = functools.partial(pa.jit, fuse=False)
WAYS = {"eager": lambda fn: fn, "jit": jit}


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


RATE = 0.0 if HOME == "torch" else 0.5  # There Keras reads its seed in Python.


def sequential(rate=RATE):
    first = layers.Dense(4, use_bias=False, kernel_regularizer="l2")
    parts = [first, layers.BatchNormalization(), layers.Dropout(rate, seed=1), layers.Dense(4)]
    return keras.Sequential([keras.Input((4,)), *parts])


def functional():
    x, shared = keras.Input((4,)), layers.Dense(4, "tanh", activity_regularizer="l2")
    return keras.Model(x, shared(layers.Dense(4, trainable=False)(shared(x))) + x)


def constrained():
    limits = {"kernel_constraint": keras.constraints.MaxNorm(0.5), "bias_constraint": "non_neg"}
    return keras.Sequential([keras.Input((4,)), *[layers.Dense(4, **limits) for _ in range(2)]])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.parts = {"cell": layers.GRU(4), "head": [layers.Dense(4)]}
        self(X)

    def call(self, x):
        return self.parts["head"][0](self.parts["cell"](x[:, :, None]))


def loss(model, x=X):
    error = model.net(x, training=True) - pa.convert(Y, HOME)
    return keras.ops.mean(error**2) + sum(model.net.losses)


def step(model, opt, x=X):
    grads, _ = optim.clip_by_global_norm(pa.grad(loss)(model, x), 0.5)
    return opt.update(model, grads)


def made(make, seed=0):
    keras.utils.set_random_seed(seed)
    return make()


def start(net):
    model = Holder(net=net)
    return model, optim.SGD(model, 0.1, momentum=0.5)


def trained_by_keras(net):
    net.compile(keras.optimizers.SGD(0.1, 0.5, global_clipnorm=0.5), "mse", run_eagerly=True)
    for _ in range(3):
        net.train_on_batch(X, Y)
    return net


def assert_same(first, second, atol=1e-5):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=atol)


@pytest.mark.parametrize("make", [sequential, constrained, Subclassed])
def test_training_follows_keras_and_is_traced_once(make, way):
    runs = []
    (model, opt), run = start(net := made(make)), way(lambda *args: runs.append(1) or step(*args))
    for _ in range(3):
        model, opt = run(model, opt, X)
    assert_same(model.net, trained_by_keras(made(make)))
    assert len(runs) == (1 if way is jit else 3)
    for old, first in zip(net.trainable_weights, made(make).trainable_weights, strict=True):
        assert np.array_equal(old.numpy(), first.numpy())


def test_training_in_a_scan_follows_it_too(way):
    loop = way(lambda *carry: pa.scan(lambda c, x: (step(*c, x), None), carry, np.stack([X] * 3)))
    assert_same(loop(*start(made(sequential)))[0][0].net, trained_by_keras(made(sequential)))


def test_a_transform_updates_the_statistics_and_seeds_as_the_plain_call_does():
    model, twin, run = Holder(net=made(sequential)), Holder(net=made(sequential)), jit(loss)
    found = [float(run(model, X)) for _ in range(2)]
    assert found == pytest.approx([float(pa.stop_gradient(loss(twin))) for _ in range(2)], 1e-5)
    assert (found[0] != found[1]) == bool(RATE)
    assert_same(model.net, twin.net)
    with pytest.raises(pa.BackendError, match="evaluation mode"):
        pa.vmap(lambda model, w: loss(model) * w, in_axes=(None, 0))(model, X[0])


@pytest.mark.parametrize(
    "around",
    [
        lambda model: jit(loss)(model),
        lambda model: jit(lambda x: loss(model, x))(pa.convert(X, HOME)),
        lambda model: pa.value_and_grad(loss)(model)[0],
        lambda model: pa.value_and_grad(pa.remat(loss))(model)[0],
        *[lambda model: pa.value_and_grad(lambda m: pa.remat(lambda: loss(m))())(model)[0]]
        * (HOME != "tensorflow"),
    ],
)
def test_dropout_never_draws_one_mask_twice(around):
    model = Holder(net=made(lambda: sequential(0.5)))
    try:
        first, second = [float(pa.stop_gradient(around(model))) for _ in range(2)]
    except pa.BackendError:
        assert np.isfinite(model.net.predict(X, verbose=0)).all()
    else:
        assert first != second


@pytest.mark.parametrize("inner", [jit, pa.remat])
def test_a_transform_passes_on_the_losses_that_a_call_adds(inner, way):
    def penalty(net, around):
        around(lambda net, x: net(x))(net, pa.convert(X, HOME))
        return sum(net.losses)

    net = made(functional)
    (value, found), expected = way(pa.value_and_grad(penalty))(net, inner), pa.grad(penalty)
    assert_same(found, expected(net, lambda fn: fn))
    assert float(pa.stop_gradient(sum(net.losses))) == pytest.approx(float(pa.stop_gradient(value)))
    assert pa.vmap(lambda net, x: net(x), in_axes=(None, 0))(net, X[None]).shape == (1, 8, 4)


def test_a_model_has_metrics_of_its_own(way):
    class Counting(layers.Dense):
        def __init__(self):
            super().__init__(4)
            self.seen = keras.metrics.Sum()

        def call(self, x):
            self.seen.update_state(keras.ops.ones(()))
            return super().call(x)

    net = keras.Sequential([keras.Input((4,)), Counting()])
    net.layers[0].seen.reset_state()
    twin = nest.map(lambda x: x, net)
    way(pa.grad(loss))(Holder(net=net), X)
    assert [float(x.layers[0].seen.result()) for x in (net, twin)] == [1, 0]


def test_a_weight_that_is_held_outside_its_layer_too_is_never_untied(way):
    net = made(sequential)
    with pytest.raises(pa.PolyarrayError, match="held outside|in no layer"):
        way(pa.grad(loss))(Holder(net=net, w=net.layers[0].kernel), X)


def test_a_compiled_model_has_the_leaves_of_a_new_one():
    assert len(nest.leaves(trained_by_keras(made(sequential)))) == len(nest.leaves(sequential()))


def test_freezing_the_copy_is_refused():
    with pytest.raises(pa.BackendError, match="changed Sequential.* outside the function"):
        jit(lambda net: setattr(net, "trainable", False))(made(sequential))


def test_a_weight_that_an_optimizer_would_get_wrong_is_refused():
    net = made(sequential)
    if HOME != "tensorflow":  # There it is an array.
        with pytest.raises(pa.NestError, match="w: this Variable is in no layer"):
            start(Holder(net=net, w=keras.Variable(1.0)))
    net.layers[-1].bias.overwrite_with_gradient = True
    with pytest.raises(pa.BackendError, match="bias: .* overwrites with its gradient"):
        step(*start(net))


def test_gradients_read_by_path_and_add_up():
    model = Holder(net=made(sequential))
    grads = [pa.grad(loss)(model, X) for _ in range(2)]
    mean = nest.map(lambda a, b: 0.5 * a + 0.5 * b, *grads)
    biases = [x.net.layers[-1].bias.numpy() for x in (mean, *grads)]
    np.testing.assert_allclose(biases[0], (biases[1] + biases[2]) / 2, atol=1e-6)
    assert ("net", 6, "bias") in dict(nest.flatten_with_paths(mean))
    assert np.isfinite(optim.SGD(model, 0.1).update(model, mean)[0].net.predict(X, verbose=0)).all()


@pytest.mark.parametrize("make", [sequential, functional])
def test_the_updated_model_predicts_saves_and_fits(make, tmp_path):
    old = trained_by_keras(made(make))
    old.predict(X, verbose=0)  # Compiles a function, which the new model must not use.
    net = jit(step)(*start(old), X)[0].net
    before, predicted = old.predict(X, verbose=0), net.predict(X, verbose=0)
    assert not np.allclose(predicted, before)
    net.save(tmp_path / "net.keras")
    rewired = keras.Model(net.inputs[0], net.outputs[0])
    for same in (keras.models.load_model(tmp_path / "net.keras"), rewired):
        np.testing.assert_allclose(same.predict(X, verbose=0), predicted, atol=1e-6)
    assert not np.allclose(trained_by_keras(net).predict(X, verbose=0), predicted)
    assert np.array_equal(old.predict(X, verbose=0), before)


def test_a_frozen_layer_stays_and_a_shared_one_is_tied():
    net = made(functional)
    model = Holder(net=net, shared=net.layers[1])
    new = step(model, optim.AdamW(model, 0.1), X)[0]
    assert new.shared.kernel.value is new.net.layers[1].kernel.value
    assert new.get_param_values().shape == (20,)
    assert_same(new.net.layers[2], net.layers[2], atol=0)


def test_an_assigned_normalization_uses_its_new_statistics():
    online, target = layers.Normalization(), layers.Normalization()
    online.adapt(X), target.adapt(Y)
    pa.assign(Holder(net=target), Holder(net=online))
    np.testing.assert_allclose(*[pa.convert(net(X), "numpy") for net in (target, online)])


def test_a_run_resumes_exactly(tmp_path):
    run = jit(step)
    state = run(*start(made(sequential)), X)
    pa.save(tmp_path / "run", state)
    resumed = pa.load(tmp_path / "run", like=start(made(sequential, 1)))
    assert_same(run(*resumed, X)[0].net, run(*state, X)[0].net, atol=0)


@pytest.mark.parametrize("name", ["jax", "torch"] * (HOME == "tensorflow"))
def test_on_the_other_frameworks(name):
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, KERAS_BACKEND=name)
