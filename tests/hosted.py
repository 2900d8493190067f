"""Modules that the hosting tests share. As a script, it is a DDP rank, or trains with Keras."""

import copy
import sys
import tempfile
import warnings

import numpy as np

import polyarray as pa

X = np.float32(np.random.default_rng(0).normal(size=(8, 2)))
Y = X @ np.float32([[1, -2], [0.5, 3]])


class Holder(pa.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Dense(pa.Module):
    def __init__(self, w, backend):
        self.w, self.b = w, pa.variable([0.1, -0.1], backend=backend)

    def __call__(self, x):
        return pa.array_namespace(x).matmul(x, self.w.value) + self.b.value


class Net(pa.Module):
    """Has a tie, a frozen Variable, a counter and a plain array."""

    def __init__(self, backend):
        shared = pa.variable([[0.5, 0.1], [-0.2, 0.4]], backend=backend)
        self.layers = [Dense(shared, backend), Dense(shared, backend)]
        self.scale = pa.variable(2.0, trainable=False, backend=backend)
        self.steps = pa.variable(0, dtype="int32", backend=backend)
        self.shift = pa.convert(np.float32([1, 0]), backend)

    def __call__(self, x):
        hidden = pa.array_namespace(x).tanh(self.layers[0](x))
        return self.layers[1](hidden) * self.scale.value + self.shift


def loss(net, x, y):
    return pa.array_namespace(x).mean((net(x) - y) ** 2)


def trained(steps):
    """Give the flat vector after plain gradient descent, by differences in float64 NumPy."""
    net = pa.nest.map(lambda x: x.astype("f8") if x.dtype.kind == "f" else x, Net("numpy"))

    def at(vector):
        net.set_param_values(vector)
        return loss(net, X, Y)

    w = net.get_param_values()
    for _ in range(steps):
        w = w - 0.05 * np.array([(at(w + d) - at(w - d)) / 2e-6 for d in np.eye(len(w)) * 1e-6])
    return w


def assert_trained(net, steps):
    np.testing.assert_allclose(net.get_param_values(), trained(steps), atol=1e-5)
    assert net.layers[0].w is net.layers[1].w
    assert float(pa.convert(net.scale.value, "numpy")) == 2


def rank(index, folder):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/store", rank=index, world_size=2)
    net = Net("torch")
    net.set_param_values(net.get_param_values() + index)  # DDP starts all from rank 0's.
    model = torch.nn.parallel.DistributedDataParallel(pa.as_native(net))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        loss(model, torch.tensor(X[index::2]), torch.tensor(Y[index::2])).backward()
        optimizer.step()
    assert_trained(net, 3)
    dist.destroy_process_group()


def fit(keras, layer, optimizer=None, epochs=3):
    model = keras.Sequential([keras.Input((2,)), layer])
    model.compile(optimizer or keras.optimizers.SGD(0.05), "mse")
    model.fit(X, Y, batch_size=8, epochs=epochs, shuffle=False, verbose=0)
    return model


def fit_trains_the_layer(keras):
    net = Net("numpy")
    layer = pa.as_keras(net)
    early = layer.module
    assert [x.name for x in layer.trainable_weights] == ["layers_0_b", "layers_0_w", "layers_1_b"]
    model = fit(keras, layer)
    assert_trained(layer.module, 3)
    assert_trained(net, 0)
    assert len(early.get_param_values()) == 8
    expected = pa.convert(layer.module, "numpy")(X)
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=1e-5)


class Counting(pa.Module):
    def __init__(self, inner):
        self.inner, self.calls = inner, pa.variable(0.0, trainable=False)

    def __call__(self, x, training=False):
        if training:
            self.calls.assign(self.calls.value + 1)
        return self.inner(x)


def fit_trains_held_models_and_keeps_statistics(keras):
    dense = keras.layers.Dense(2)
    dense.build((None, 2))
    inners = [dense]
    if keras.backend.backend() == "torch":
        inners.append(sys.modules["torch"].nn.Linear(2, 2))
    elif keras.backend.backend() == "tensorflow":
        inners.append(pa.as_native(Net("tensorflow")))
    else:
        import equinox

        inners.append(equinox.nn.PReLU())
    for inner in inners:
        layer = pa.as_keras(Counting(inner))
        before = layer.module.get_param_values()
        fit(keras, layer, epochs=2)
        assert (layer.module.get_param_values() != before).all()
        assert float(pa.convert(layer.module.calls.value, "numpy")) == 2


def a_held_layer_is_a_model(keras):
    def make():
        layers = [keras.layers.Dense(2), keras.layers.BatchNormalization()]
        return Holder(net=keras.Sequential([keras.Input((2,)), *layers]))

    module, other = make(), make()
    assert len(module.get_param_values()) == 10
    module.set_param_values(np.arange(10))
    assert sorted(np.concatenate([x.ravel() for x in module.net.get_weights()[:4]])) == [*range(10)]
    run = pa.jit(lambda m, x: m.net(x), fuse=False)
    x = pa.convert(X, keras.backend.backend())
    run(other, x)
    pa.assign(other, module)
    np.testing.assert_allclose(*pa.convert([run(other, x), module.net(x)], "numpy"), rtol=1e-5)
    pa.freeze(module, lambda path: path[-1] == "kernel")
    assert (len(module.get_param_values()), len(module.net.trainable_weights)) == (6, 3)
    module.net.trainable = False
    pa.unfreeze(module)
    assert (len(module.get_param_values()), len(module.net.trainable_weights)) == (10, 4)


def training_resumes_exactly(keras):
    def make():
        layers = [
            keras.layers.Normalization(),
            keras.layers.Dense(2),
            keras.layers.Dropout(0.5, seed=1),
        ]
        if keras.backend.backend() == "torch":
            layers.append(keras.layers.TorchModuleWrapper(sys.modules["torch"].nn.BatchNorm1d(2)))
        model = keras.Sequential([keras.Input((2,)), *layers])
        model.compile(keras.optimizers.Adam(0.1), "mse")
        return Holder(model=model)

    first, second = make(), make()
    first.model.layers[0].adapt(X + 1)
    first.model.train_on_batch(X, Y)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        first.save(f"{folder}/m")
        second = Holder.load(f"{folder}/m", like=second)
    for each in (first, second):
        each.model.train_on_batch(X, Y)
    ours, theirs = [pa.convert(x.get_global_vars(), "numpy") for x in (first, second)]
    np.testing.assert_equal(pa.nest.leaves(ours), pa.nest.leaves(theirs))


class Pair(pa.Module):
    def __init__(self, a=1.0, b=2.0, frozen=""):
        self.a = pa.variable([a], trainable="a" not in frozen)
        self.b = pa.variable([b], trainable="b" not in frozen)

    def __call__(self, x):
        return x * self.a.value + self.b.value


def around(keras, module):
    return keras.Sequential([keras.Input((2,)), pa.as_keras(module)])


def weights_keep_their_places_whatever_is_frozen(keras):
    makers = [Pair]
    if keras.backend.backend() == "tensorflow":
        makers.append(lambda *x: Counting(pa.as_native(pa.convert(Pair(*x), "tensorflow"))))
    for make in makers:
        saved, loaded = around(keras, make(3.0, 5.0, "a")), around(keras, make(0.0, 0.0, "b"))
        with tempfile.TemporaryDirectory() as folder:
            saved.save_weights(path := f"{folder}/m.weights.h5")
            loaded.load_weights(path)
            with np.testing.assert_raises_regex(ValueError, "but the file has"):
                around(keras, Dense(pa.variable(np.float32(np.eye(2))), "numpy")).load_weights(path)
        np.testing.assert_allclose(loaded.predict(X, verbose=0), X * 3 + 5, rtol=1e-6)


def numbered_weights_still_load(keras):
    layer = pa.as_keras(Pair(frozen="a"))
    layer.load_own_variables({"0": np.float32([5]), "1": np.float32([3])})
    np.testing.assert_allclose(keras.ops.convert_to_numpy(layer(X)), X * 3 + 5, rtol=1e-6)


def copies_are_independent(keras):
    model = around(keras, Pair(3.0, 5.0, "a"))
    [layer] = model.layers
    wholes = [keras.models.clone_model(model), copy.deepcopy(model)]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := f"{folder}/m.keras")
        with np.testing.assert_raises_regex(Exception, "safe_mode=False"):
            keras.models.load_model(path)
        wholes.append(keras.models.load_model(path, safe_mode=False))
    copies = [copy.deepcopy(layer), *[whole.layers[0] for whole in wholes]]
    layer.set_weights([np.zeros(1), np.zeros(1)])
    for each in copies:
        assert (each.name, [x.name for x in each.trainable_weights]) == (layer.name, ["b"])
        np.testing.assert_allclose(keras.ops.convert_to_numpy(each(X)), X * 3 + 5, rtol=1e-6)
    layer.trainable = False
    frozen = copy.deepcopy(layer)
    assert not frozen.trainable_weights
    frozen.trainable = True
    assert [x.name for x in frozen.trainable_weights] == ["b"]


class Masked(pa.Module):
    def __init__(self, pools):
        self.pools = pools

    def __call__(self, x, mask=None):
        xp = pa.array_namespace(x)
        return xp.sum(xp.where(mask[..., None], x, 0.0), axis=1) if self.pools else x + 1


def a_mask_arrives_and_goes_on_with_its_axes(keras):
    layers, x = keras.layers, np.float32([[[1, 2], [9, 9]]])
    for tail, expected in (
        ([pa.as_keras(Masked(True))], [[1, 2]]),
        ([pa.as_keras(Masked(False)), layers.GlobalAveragePooling1D()], [[2, 3]]),
    ):
        model = keras.Sequential([keras.Input((2, 2)), layers.Masking(9.0), *tail])
        assert model.predict(x, verbose=0).tolist() == expected
        assert getattr(model(x), "_keras_mask", None) is None


class Ticking(pa.Module):
    def __init__(self):
        self.gain, self.calls = pa.variable(1.0), pa.variable(0.0, trainable=False)

    def __call__(self, x):
        self.calls.assign(self.calls.value + 1)
        return x * self.gain.value


def each_real_call_keeps_its_update(keras):
    layer = pa.as_keras(Ticking())
    fit(keras, layer, epochs=2)(X)
    assert float(pa.convert(layer.module.calls.value, "numpy")) == 3


def a_held_model_follows_training(keras):
    if keras.backend.backend() == "torch":
        nn = sys.modules["torch"].nn
        inner = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(2, eps=1e-12))
    else:
        norm = keras.layers.BatchNormalization(epsilon=1e-12)
        inner = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(0.5), norm])
    model = around(keras, Counting(inner))
    for _ in range(2):
        np.testing.assert_allclose(model.predict(X, verbose=0), X, rtol=1e-5)
    trained = keras.ops.convert_to_numpy(model(X, training=True))
    assert np.allclose(trained.mean(0), 0, atol=1e-5)
    assert not np.allclose(trained, X, atol=0.1)


KERAS_CHECKS = [
    weights_keep_their_places_whatever_is_frozen,
    numbered_weights_still_load,
    copies_are_independent,
    a_mask_arrives_and_goes_on_with_its_axes,
    each_real_call_keeps_its_update,
    a_held_model_follows_training,
    fit_trains_the_layer,
    fit_trains_held_models_and_keeps_statistics,
    a_held_layer_is_a_model,
    training_resumes_exactly,
]

if __name__ == "__main__":
    if sys.argv[1] == "keras":
        sys.modules["tensorflow"] = None  # Keras would import it, though it runs on another.
        import keras

        for check in KERAS_CHECKS:
            check(keras)
    else:
        rank(int(sys.argv[1]), sys.argv[2])
