"""Equinox and Flax NNX models in a Module's attributes, and freezing any framework's."""

import copy
import doctest
import pickle

import equinox as eqx
import hosted
import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from flax import nnx
from hosted import Holder
from support import plain

import polyarray as pa
from polyarray import nest

X = jnp.float32([1, 2, 3])


def equinox_layer(seed=0):
    return eqx.nn.Linear(3, 1, key=jax.random.key(seed))


def nnx_layer(seed=0):
    return nnx.Linear(3, 1, rngs=nnx.Rngs(seed))


@pytest.fixture(params=[equinox_layer, nnx_layer])
def make(request):
    return request.param


def loss(module, x=X):
    return module.nets[0](x).sum()


def test_its_parameters_are_the_modules(make, tmp_path):
    module, other = Holder(nets=[make(0)]), Holder(nets=[make(1)])
    kept = module.get_params()
    assert sorted(pa.grad(loss)(module).get_param_values()) == [1, 1, 2, 3]
    module.set_param_values(np.ones(4))
    assert (loss(module), [x.value.sum() for x in kept] in ([1, 3], [3, 1])) == (7, True)
    arrays, rebuild = pa.partition(module)
    assert (loss(rebuild([x * 2 for x in arrays])), loss(module)) == (14, 7)
    assert plain(nest.map(lambda x: x + 1, kept)[0].value) == plain(kept[0].value + 1)
    module.save(tmp_path / "m")
    assert loss(Holder.load(tmp_path / "m", like=other)) == 7 != loss(other)
    pa.assign(other, module)
    assert loss(other) == 7
    assert pa.convert(module, "numpy").get_param_values().tolist() == [1] * 4


def test_assign_writes_it_beside_the_modules_own_variables(make):
    source, target = [
        Holder(nets=[make(seed)], scale=pa.variable(float(seed), backend="jax")) for seed in (0, 1)
    ]
    pa.assign(target, source)
    assert target.get_param_values().tolist() == source.get_param_values().tolist()


def test_a_compiled_function_sees_its_present_weights(make):
    module = Holder(nets=[make()])
    for compiled in (pa.jit(lambda x: loss(module, x)), lambda x: pa.jit(loss)(module, x)):
        for value in (1, 2):
            module.set_param_values(np.full(4, value))
            assert compiled(X) == 7 * value


def test_freezing_it_shows_everywhere_and_lasts(make):
    module = Holder(nets=[make()])
    closed = pa.jit(lambda x: nest.ravel(pa.grad(loss)(module, x))[0].sum())
    assert closed(X) == 7
    pa.freeze(module, lambda path: path[-1] == "bias")
    assert closed(X) == 6
    for same in (module, copy.deepcopy(module), pa.jit(lambda m: m)(module)):
        assert pa.jit(pa.grad(loss))(same).get_param_values().tolist() == [1, 2, 3]
    assert len(nest.map(jnp.add, Holder(nets=[make()]), module).get_param_values()) == 4
    assert len(nest.map(jnp.add, module, Holder(nets=[make()])).get_param_values()) == 3
    pa.unfreeze(module)
    assert nest.structure(module) == nest.structure(Holder(nets=[make()]))


def test_an_equinox_model_is_replaced_and_an_nnx_one_is_written():
    first, second = equinox_layer(), nnx_layer()
    module = Holder(online=first, target=first, other=second)
    module.set_param_values(np.arange(12))
    assert plain([module.online.bias, module.target.bias, second.bias[...]]) == [[3], [11], [4]]
    assert first.bias == equinox_layer().bias
    pa.freeze(module, lambda path: path[0] == "target")
    del module.other
    assert len(pickle.loads(pickle.dumps(module)).get_param_values()) == 4


def test_statistics_are_state_but_not_parameters():
    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(3, "batch", mode="ema")
    noisy = nnx.Sequential(nnx.BatchNorm(3, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    module = Holder(norm=norm, state=state, noisy=noisy, table=X)
    pa.unfreeze(module)
    assert len(module.get_param_values()) == 12
    other = copy.deepcopy(module)
    noisy(X[None])
    pa.assign(other, module)
    assert other.noisy.layers[0].mean[...].tolist() == noisy.layers[0].mean[...].tolist() != [0] * 3
    gradient = pa.grad(lambda m: (m.noisy.layers[0].mean * m.table + m.norm.bias).sum())(module)
    assert plain([gradient.noisy.layers[0].mean[...], gradient.table]) == [[0] * 3] * 2
    assert gradient.norm.bias.tolist() == [1] * 3


def tied_nnx():
    model = nnx.Sequential(*[nnx.Linear(3, 3, rngs=nnx.Rngs(seed)) for seed in (0, 1)])
    model.layers[1].kernel = model.layers[0].kernel
    return model


def test_a_tie_inside_an_nnx_model_holds_and_its_gradient_is_the_sum():
    module = Holder(nets=[tied_nnx()])
    assert len(module.get_param_values()) == 15
    gradient = pa.jit(pa.grad(loss))(module).nets[0]
    expected = nnx.grad(lambda model: model(X).sum())(module.nets[0])["layers"][0]["kernel"]
    assert gradient.layers[0].kernel is gradient.layers[1].kernel
    np.testing.assert_allclose(gradient.layers[0].kernel[...], expected[...], rtol=1e-6)


def test_a_tie_between_two_nnx_models_is_refused():
    module = Holder(nets=list(tied_nnx().layers))
    with pytest.raises(pa.NestError, match=r"nets\[0\].kernel and .*nets\[1\].kernel are one"):
        pa.jit(pa.grad(loss))(module)
    for tree in (module, module.nets):
        for derive in (
            lambda tree: pa.nest.map(abs, tree),
            lambda tree: pa.nest.stack([tree]),
            lambda tree: pa.nest.replace(tree, {}),
            lambda tree: pa.optim.SGD(tree, 0.1),
        ):
            with pytest.raises(pa.NestError, match=r"\[1\].kernel are one variable"):
                derive(tree)


def test_a_bare_nnx_model_never_loses_a_change():
    norm, x = nnx.BatchNorm(3, rngs=nnx.Rngs(0)), X[None]
    for change in (lambda norm: norm(x), lambda norm: norm.eval()):
        with pytest.raises(pa.BackendError, match="changed the BatchNorm"):
            pa.jit(change)(norm)
    new = pa.jit(lambda norm: (norm(x), norm))(norm)[1]
    norm(x)
    np.testing.assert_allclose(new.mean[...], norm.mean[...], rtol=1e-6)


def test_an_optimizer_leaves_the_statistics_of_a_bare_nnx_model():
    norm = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
    new = pa.optim.AdamW(norm, 1, weight_decay=1).update(norm, pa.nest.map(lambda x: x * 0, norm))
    assert plain([new[0].scale[...], new[0].var[...]]) == [[0] * 3, [1] * 3]


def test_an_optimizer_refuses_a_bare_variable_with_a_constraint():
    with pytest.raises(pa.NestError, match="at w: .* with a constraint"):
        pa.optim.SGD({"w": tf.Variable(1.0, constraint=tf.abs)}, 0.1)


def test_an_nnx_model_that_is_no_pytree_counts_and_has_no_gradient(tmp_path):
    class Opaque(nnx.Module, pytree=False):
        def __init__(self, seed):
            self.inner, self.rngs = nnx_layer(seed), nnx.Rngs(seed)

    module, other = Holder(net=Opaque(0)), Holder(net=Opaque(1))
    module.set_param_values(np.ones(4))
    module.save(tmp_path / "m")
    Holder.load(tmp_path / "m", like=other)
    assert (other.net.inner(X), other.net.rngs()) == (7, module.net.rngs())
    with pytest.raises(pa.BackendError, match="can't reach"):
        pa.grad(lambda m, x: m.net.inner(x).sum())(module, X)


def test_a_model_outside_a_module_stays_a_plain_tree(make):
    assert pa.partition({"net": make()})[0] == []


def test_an_object_keeps_the_gradients_of_its_floats():
    class Spring(eqx.Module):
        rest: jax.Array
        stiffness: float

    class World(pa.Object):
        def __init__(self, spring):
            pass

    world = World(Spring(jnp.float32(2), 3.0))
    gradient = pa.grad(lambda w: w.spring.rest * w.spring.stiffness)(world).spring
    assert (gradient.rest, gradient.stiffness, world.get_param_values()) == (3, 2, [2])


def test_a_compiled_gradient_follows_a_freeze(framework):
    net, x = hosted.Net(framework), pa.convert(hosted.X, framework)
    closed = pa.jit(lambda x: pa.grad(hosted.loss)(net, x, hosted.Y).layers[0].b.value, fuse=False)
    given = pa.jit(
        lambda net: pa.grad(hosted.loss)(net, hosted.X, hosted.Y).layers[0].b.value, fuse=False
    )
    assert plain(closed(x)) != [0, 0] != plain(given(net))
    pa.freeze(net.layers[0])
    assert plain(closed(x)) == [0, 0] == plain(given(net))


def test_freezing_reaches_a_torch_model_and_its_optimizer():
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1))
    module = Holder(net=net, w=pa.variable(1.0, backend="torch"))
    optimizer = torch.optim.SGD(pa.partition(module)[0], lr=1)
    (net(torch.tensor([[1.0], [2.0]])).sum() * module.w.value + module.w.value).backward()
    pa.freeze(module, lambda path: path[:2] != ("net", 0))
    optimizer.step()
    assert (module.get_param_shapes(), net[1].bias, module.w.value) == ([(1, 1), (1,)], 0, 1)
    pa.unfreeze(module)
    assert (len(module.get_params()), net[1].running_mean.requires_grad) == (5, False)


def test_freezing_reaches_a_tape():
    net = tf.Module()
    net.w, net.norm = tf.Variable(1.0), keras.layers.BatchNormalization()
    net.norm.build((None, 1))
    module = Holder(net=net, w=pa.variable(1.0, backend="tf"))

    def watched():
        with tf.GradientTape() as tape:
            net.norm(tf.ones((1, 1))) * net.w * module.w.value
        return len(tape.watched_variables()), len(module.get_params())

    pa.freeze(module)
    assert watched() == (0, 0)
    pa.unfreeze(module)
    assert watched() == (4, 4)


@pytest.mark.parametrize("change", [{"dtype": "float64"}, {"copy": True}])
def test_convert_never_leaves_an_optimizer_with_the_old_variables(change):
    w, own = pa.variable([1.0], backend="torch"), pa.variable([1.0], backend="tensorflow")
    built = keras.optimizers.Adam()
    built.build([own.value])
    twin = pa.convert(Holder(w=w, opt=torch.optim.SGD([w.value])), "torch", **change)
    assert twin.opt.param_groups[0]["params"][0] is twin.w.value is not w.value
    with pytest.raises(pa.ConversionError, match="at opt: .* would not train the new variables"):
        pa.convert(Holder(w=own, opt=built), "tensorflow", **change)


def test_a_compiled_torch_model_has_the_names_of_the_plain_one():
    source, target = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    pa.assign(Holder(net=torch.compile(target)), Holder(net=source))
    assert target.bias == source.bias


@pytest.mark.parametrize(
    "name", [x for x in vars(pa.Module) if x[0] != "_" and callable(getattr(pa.Module, x))]
)
def test_every_method_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = doctest.DocTestFinder().find(getattr(pa.Module, name), name, globs={"pa": pa})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
