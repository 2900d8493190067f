"""What layers do with seeds, dtypes, transforms and input that doesn't fit."""

import ml_dtypes
import numpy as np
import pytest
from support import BACKENDS, host, native_jit, plain, run

import polyarray as pa
from polyarray import nest, nn, ops, optim, random

KEY = random.key(0, backend="numpy")
TOKENS = np.random.default_rng(0).integers(0, 8, (4, 5), np.int32)


def on(backend, tree):
    return pa.convert(tree, backend)


class Model(pa.Module):
    """Every layer that draws, with the table tied to the output."""

    def __init__(self, key):
        keys = nest.unstack(random.split(key, 6))
        self.embed = nn.Embedding(8, 4, key=keys[0])
        self.down = nn.Conv(4, 4, (2,), key=keys[1], init=nn.init.glorot_uniform)
        self.up = nn.ConvTranspose(4, 4, [2], key=keys[2], init=nn.init.orthogonal)
        self.attend = nn.Attention(4, 2, key=keys[3], kv_heads=1)
        self.mlp = nn.MLP([4, 8, 4], key=keys[4], activation=ops.silu)
        self.norm, self.table = nn.LayerNorm(4, backend=pa.backend_of(key)), self.embed.weight
        self.last = nn.RMSNorm(4, backend=pa.backend_of(key))

    def __call__(self, tokens):
        x = self.up(self.down(self.embed(tokens)))
        x = self.last(self.mlp(x + self.attend(self.norm(x), causal=True)))
        return ops.einsum("btd,vd->btv", x, self.table.value)


def loss(model, tokens):
    return -pa.array_namespace(tokens).mean(ops.log_softmax(model(tokens)) * ops.one_hot(tokens, 8))


def test_one_seed_gives_one_model_and_it_loads_elsewhere(backend, tmp_path):
    model, expected = Model(random.key(0, backend=backend)), Model(KEY)
    assert {pa.backend_of(x).name for x in nest.leaves(model)} == {backend}
    np.testing.assert_allclose(model.get_param_values(), expected.get_param_values(), atol=1e-6)
    assert plain(model.mlp.layers[0].weight.value) == plain(expected.mlp.layers[0].weight.value)
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model", backend=BACKENDS[BACKENDS.index(backend) - 1])
    assert loaded.table is loaded.embed.weight
    np.testing.assert_allclose(host(pa.jit(loaded)(TOKENS)), expected(TOKENS), atol=1e-4)


def test_one_seed_gives_one_loss_after_100_updates(framework):
    @pa.jit
    def step(model, opt, tokens):
        value, grads = pa.value_and_grad(loss)(model, tokens)
        return *opt.update(model, optim.clip_by_global_norm(grads, 1.0)[0]), value

    model = Model(random.key(0, backend=framework))
    pa.freeze(model, lambda path: path[0] == "down")
    opt, before = optim.AdamW(model, 3e-3), model.down.get_global_vars()[1].value
    for _ in range(100):
        model, opt, value = step(model, opt, TOKENS)
    assert plain(value) == pytest.approx(0.10402, rel=1e-4)
    assert model.table is model.embed.weight
    assert plain(model.down.weight.value) == plain(before)


def test_bfloat16_stays_bfloat16(backend):
    model = pa.convert(Model(KEY), backend, dtype="bfloat16")
    found = host(pa.jit(model)(TOKENS))
    assert found.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(found.astype("f"), Model(KEY)(TOKENS), atol=0.3)
    for cell in (nn.GRUCell(2, 3, key=KEY), nn.LSTMCell(2, 3, key=KEY)):
        cell = pa.convert(cell, backend, dtype="bfloat16")
        assert host(pa.scan(cell, cell.initial(), np.ones((2, 2)))[1]).dtype == ml_dtypes.bfloat16


def test_layers_are_made_and_called_under_vmap(backend):
    def output(key):
        layer = nn.Linear(3, 3, key=key, init=nn.init.orthogonal)
        return nn.MLP([3, 4, 2], key=key)(layer(np.ones(3)))

    keys = random.split(KEY, 2)
    found = pa.jit(pa.vmap(output))(on(backend, keys))
    np.testing.assert_allclose(host(found), [output(key) for key in keys], atol=1e-5)


def test_sizes_may_be_left_open(framework):
    model, schema = Model(KEY), pa.VariableSchema([pa.BATCH, 5], "int32")
    traced = pa.trace(on(framework, model), schema, backend=framework)
    np.testing.assert_allclose(host(traced(TOKENS[:3])), model(TOKENS[:3]), atol=1e-4)


@pytest.mark.parametrize("x", [[[1, 2]], np.uint8([[1, 2]]), np.float64([[1, 2]])], ids=repr)
def test_any_numbers_take_the_weights_backend_and_dtype(backend, x):
    layer = nn.Linear(np.int64(2), 3, key=KEY)
    expected = layer(np.float32([[1, 2]]))
    for found in (on(backend, layer)(x), layer(on(backend, np.asarray(x)))):
        assert pa.backend_of(found).name == backend
        np.testing.assert_allclose(host(found), expected, 1e-6, strict=True)


def test_the_frameworks_own_compiler_takes_a_whole_step(framework):
    def step(model, opt, x):
        def loss(model):
            policy = pa.distributions.Categorical(model(x))
            return pa.array_namespace(x).sum(policy.log_prob(policy.mode()))

        return opt.update(model, pa.grad(loss)(model))[0]

    model, x = on(framework, (nn.Conv(4, 2, (2,), key=KEY), X))
    # torch.compile takes a layer, but no transform of polyarray's.
    call = (lambda model, opt, x: model(x)) if framework == "torch" else step
    found = native_jit(framework, call)(model, optim.SGD(model, 0.1), x)
    for a, b in zip(*map(nest.leaves, host([found, call(model, optim.SGD(model, 0.1), x)]))):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_initializers_have_their_spread():
    he = nn.init.he_normal(KEY, (5, 40, 500))
    assert he.std() == pytest.approx(0.1, rel=0.01)
    assert abs(he).max() == pytest.approx(0.2 / 0.87962566, rel=1e-3)
    # The share of a normal within one deviation, of that within two.
    assert (abs(he) < 0.1 / 0.87962566).mean() == pytest.approx(0.6827 / 0.9545, abs=0.005)
    assert nn.init.lecun_normal(KEY, [100, 999], gain=2).std() == pytest.approx(0.2, rel=0.01)
    glorot = nn.init.glorot_uniform(KEY, (2, 20, 80), "float16")
    assert (glorot.dtype, glorot.astype("f").var()) == (np.float16, pytest.approx(0.01, rel=0.05))


def test_orthogonal_matrices_favour_no_direction():
    draws = np.array([nn.init.orthogonal(key, (2, 3)) for key in random.split(KEY, 400)])
    np.testing.assert_allclose(draws @ draws.mT, np.broadcast_to(np.eye(2), (400, 2, 2)), atol=1e-5)
    assert abs(draws.mean(0)).max() < 0.1


def test_batch_norm_keeps_the_unbiased_variance(backend):
    layer = nn.BatchNorm(1, momentum=1, backend=backend)
    y, seen = pa.jit(nn.BatchNorm.on_batch)(layer, np.float32([[0], [2]]))
    np.testing.assert_allclose(host(y), [[-1], [1]], 1e-4)
    assert plain([seen.mean.value, seen.variance.value, layer.mean.value]) == [[1], [2], [0]]
    assert len(seen.get_params()) == 2


def test_dropout_keeps_the_mean_and_is_the_same_everywhere(backend):
    ones = np.ones(4000, np.float32)
    found = host(pa.jit(nn.dropout)(KEY, on(backend, ones), np.float32(0.75)))
    assert found.tolist() == plain(nn.dropout(on(backend, KEY), ones, 0.75))
    assert (set(found), found.mean()) == ({0, 4}, pytest.approx(1, abs=0.1))
    assert plain(nn.dropout(KEY, on(backend, ones), 0)) == ones.tolist()


def test_dropout_at_rate_one_gives_zeros_and_no_gradient(framework):
    def total(x):
        return pa.array_namespace(x).sum(nn.dropout(KEY, x, 1))

    assert plain(pa.value_and_grad(total)(on(framework, np.float32([1, np.inf])))) == (0, [0, 0])


def test_a_normalizer_equals_the_statistics_of_all_that_it_saw(backend):
    rng = np.random.default_rng(0)
    data = {"a": rng.normal(3, 1e-3, (12, 2)).astype("f"), "b": rng.integers(0, 9, 12, np.uint8)}
    first = nn.Normalizer(pa.schema_of(nest.take(data, 0)), eps=0, backend=backend)
    seen = first.update(nest.take(data, slice(0))).update(nest.take(data, 0))
    seen = pa.jit(nn.Normalizer.update)(seen, nest.take(data, slice(1, 6)))
    seen = seen.update(nest.map(lambda x: x[6:].reshape(2, 3, *x.shape[1:]), data))
    for name, found in host(seen(data)).items():
        x = data[name].astype(float)
        np.testing.assert_allclose(found, (x - x.mean(0)) / x.std(0), atol=1e-3)
    assert (plain(seen.count.value), plain(first.count.value), seen.get_params()) == (12, 0, [])


def test_a_normalizer_still_moves_after_a_billion_samples(backend):
    start = nn.Normalizer(pa.VariableSchema([], "float32"), backend=backend)
    start = nest.replace(start, {"count": 1e9, "mean": 100.0})
    xs = np.full(2000, 200, np.float32)
    seen = pa.jit(lambda n, xs: pa.scan(lambda n, x: (n.update(x), None), n, xs)[0])(start, xs)
    share = 2000 / (1e9 + 2000)
    variance = (1 - share) * (1 + share * 100**2)
    assert plain(seen.count.value) + plain(seen.remainders["count"].value) == 1e9 + 2000
    assert plain(seen.variance.value) == pytest.approx(variance, rel=1e-6)
    assert plain(seen(100.0)) == pytest.approx(-100 * share / variance**0.5, rel=1e-3)


def test_a_traced_index_below_zero_reads_no_row(framework):
    layer = on(framework, nn.Embedding(3, 2, key=KEY))
    try:
        found = host(pa.jit(layer)(np.int32([-1])))
    except Exception:  # As `nest.take` does, a framework either raises or gives NaN.
        found = np.nan
    assert np.isnan(found).all()


def test_silu_does_not_overflow(framework):
    x = on(framework, np.float32([-np.inf, -3e38, 0, 3e38]))
    assert plain(ops.silu(x)) == plain(np.float32([0, 0, 0, 3e38]))
    assert plain(pa.vmap(pa.grad(ops.silu))(x)) == [0, 0, 0.5, 1]


X = np.ones((2, 3, 4), np.float32)
SCALAR = pa.VariableSchema([], "float32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: nn.Linear(3, 2, key=key)(X), r"Linear: .* axis of 3, found shape \[2, 3, 4\]"),
        (lambda key: nn.Linear(3, 2, key=key)(1.0), r"axis of 3, found shape \[\]"),
        (lambda key: nn.Linear(4, 2, key=key)({"x": X}), "at x: expected an array"),
        (lambda key: nn.Linear(4, 2, key=key)(X * 1j), "expected real numbers"),
        (lambda key: nn.Linear(0, 2, key=key), "at inputs: .* at least 1"),
        (lambda key: nn.Linear(2.5, 2, key=key), "at inputs: expected an integer"),
        (lambda key: nn.Linear(2, 2, key=0), "key"),
        (lambda key: nn.Linear(2, 2, key=key, init=lambda *_: X), r"at init: .* \[2, 2\]"),
        (lambda key: nest.stack([nn.Linear(4, 2, key=key)] * 2)(X), "under pa.vmap"),
        (lambda key: nn.MLP([4], key=key), "at sizes"),
        (lambda key: nn.MLP([4, 2], key=key, activation="relu"), "at activation"),
        (lambda key: nn.Conv(4, 2, 3, key=key), r"at window: .* such as \(3, 3\)"),
        (lambda key: nn.Conv(4, 3, (3,), key=key, groups=2), "at groups"),
        (lambda key: nn.Conv(4, 2, (1, 1, 1), key=key)(X), "expected 3 spatial axes"),
        (lambda key: nn.ConvTranspose(4, 2, (2,), key=key, padding=2)(X), "leaves nothing"),
        (lambda key: nn.Embedding(3, 2, key=key)([0, -1]), "from 0 to 2, found -1"),
        (lambda key: nn.Embedding(3, 2, key=key)(3), "from 0 to 2, found 3"),
        (lambda key: nn.Embedding(3, 2, key=key)(X), "integer indices, found float32"),
        (lambda key: nn.GRUCell(4, 5, key=key)(np.zeros(5), X), r"state of shape \[2, 3, 5\]"),
        (lambda key: nn.LSTMCell(4, 4, key=key)(X, X), "expected a pair"),
        (lambda key: nn.Attention(4, 3, key=key), "at heads"),
        (lambda key: nn.Attention(4, 4, key=key, kv_heads=3), "at kv_heads"),
        (lambda key: nn.Attention(4, 2, key=key)(X, X[:1]), "one batch for x and context"),
        (lambda key: nn.Attention(4, 2, key=key)(X, mask=X[:, 0] > 0), "doesn't broadcast"),
        (lambda key: nn.Attention(4, 2, key=key)(X, bias=np.eye(3) > 0), "pass it as mask="),
        (lambda key: nn.Attention(4, 2, key=key)(X[0], mask=X[None] > 0), "to the batch"),
        (lambda key: nn.LayerNorm(3)(X), "LayerNorm: .* axis of 3"),
        (lambda key: nn.BatchNorm(4).on_batch(X[:1, 0]), "at least 2 rows"),
        (lambda key: nn.Normalizer({"a": SCALAR})({"b": X}), "the value lacks 'a'"),
        (lambda key: nn.Normalizer([SCALAR] * 2).update([X, X[0]]), r"at \[1\]: .* batch axes"),
        (lambda key: nn.Normalizer(SCALAR.batched(pa.BATCH)), "every size known"),
        (lambda key: nn.dropout(key, X, 1.5), "at rate"),
        (lambda key: nn.init.he_normal(key, 3), "at shape"),
        (lambda key: nn.init.he_normal(key, (3, 3), "int32"), "at dtype"),
    ],
)
def test_what_does_not_fit_is_refused(backend, call, message):
    with pa.use_backend(backend), pytest.raises(pa.PolyarrayError, match=message):
        call(random.key(0))


def test_a_process_that_has_imported_no_layer_loads_one(tmp_path):
    pa.save(tmp_path / "layer", nn.Linear(1, 1, key=pa.random.key(0)))
    code = f"import polyarray as pa; print(type(pa.load({str(tmp_path / 'layer')!r})).__name__)"
    assert run(code).strip() == "Linear"
