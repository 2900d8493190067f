"""What optimizers do with each kind of leaf, under each transform."""

import copy

import ml_dtypes
import numpy as np
import pytest
from support import BACKENDS, host, plain, run

import polyarray as pa
from polyarray import nest, optim

BF16 = ml_dtypes.bfloat16


def on(backend, tree):
    return pa.convert(tree, backend)


def ones_like(tree):
    return nest.map(pa.array_namespace(tree).ones_like, tree)


def steps(opt, params, count, gradient=ones_like):
    for _ in range(count):
        params, opt = opt.update(params, gradient(params))
    return params, opt


class Model(pa.Module):
    def __init__(self, backend):
        self.encode = self.decode = pa.variable([1.0, 2.0], backend=backend)
        self.frozen, self.seen = pa.variable(1.0, backend=backend), pa.variable(3, backend=backend)
        self.statistic = pa.variable(1.0, trainable=False, backend=backend)
        self.table, self.width = on(backend, np.ones(2, np.float32)), 2
        pa.freeze(self, lambda path: path == ("frozen",))


def test_only_what_has_a_gradient_is_updated_and_ties_hold(backend):
    model = Model(backend)
    new, opt = steps(optim.AdamW(model, 0.5, weight_decay=1.0), model, 1)
    assert new.encode is new.decode
    np.testing.assert_allclose(host(new.encode.value), [0, 0.5], atol=1e-6)
    others = [new.frozen.value, new.seen.value, new.statistic.value, new.table, new.width]
    assert plain(others) == [1, 3, 1, [1, 1], 2]
    assert plain(model.encode.value) == [1, 2]
    assert [name for name, state in opt.state.items() if state] == ["decode"]
    assert not new.frozen.trainable
    assert opt.get_params() == []


def test_the_floats_of_an_object_are_trained(backend):
    class Spring(pa.Object):
        def __init__(self, rest, stiffness=2.0, parts=3):
            pass

    spring = Spring(on(backend, np.float32([1])))
    gradient = nest.map(lambda x: x, spring)
    gradient, _ = optim.clip_by_global_norm(gradient, 10)
    new, _ = optim.SGD(spring, 0.25).update(spring, gradient)
    assert plain([new.rest, new.stiffness, new.parts]) == [[0.75], 1.5, 3]


def test_decay_where_takes_any_path_of_a_tie(backend):
    model = Model(backend)
    model.bias = pa.variable(1.0, backend=backend)
    opt = optim.AdamW(model, 0.5, weight_decay=1, decay_where=lambda path: path == ("encode",))
    new, _ = opt.update(model, nest.map(lambda x: x * 0, model))
    assert plain([new.decode.value, new.bias.value]) == [[0.5, 1], 1]


def test_a_parameter_counts_only_the_updates_that_it_had(backend):
    params = {name: pa.variable(0.0, backend=backend) for name in ("always", "late", "paused")}
    pa.freeze(params, lambda path: path == ("late",))
    params, opt = steps(optim.Adam(params, 1.0), params, 1)
    pa.freeze(params, lambda path: path == ("paused",))
    params, opt = steps(opt, params, 3)
    pa.unfreeze(params)
    params, opt = steps(opt, params, 2)
    np.testing.assert_allclose(nest.leaves(host(params)), [-6, -2, -3], rtol=1e-5)


def test_parameters_of_one_shape_keep_their_own_rule_and_state(backend):
    class Normed(optim.SGD):
        def rule(self, xp, lr, count):
            return lambda name, w, g, state: (w - lr * g / xp.max(g), state)

    params = on(backend, {name: np.float32([n, 2 * n]) for n, name in enumerate("abcd", 1)})
    opt = optim.AdamW(params, 0.1, weight_decay=1, decay_where=lambda path: path < ("c",))
    eager, compiled = [run(opt, params, 2, lambda x: x)[0] for run in (steps, pa.jit(steps))]
    np.testing.assert_allclose(nest.leaves(host(eager)), nest.leaves(host(compiled)), 1e-6)
    assert plain(Normed(params, 1).update(params, params)[0]["a"]) == [0.5, 1]


def test_float16_with_a_zero_gradient_is_unchanged(backend):
    params = on(backend, np.float16([1, 0]))
    new, _ = steps(optim.Adam(params), params, 2, lambda x: x * 0)
    assert (host(new).dtype, plain(new)) == (np.float16, [1, 0])


def test_bfloat16_tells_betas_apart_that_it_would_round_to_one(backend):
    def moved(beta):
        params = on(backend, np.zeros(1, BF16))
        params, opt = steps(optim.Adam(params, betas=(0.9, beta)), params, 1)
        return host(steps(opt, params, 50, lambda x: x * 0)[1].masters["<root>"]["wide"].value)

    assert 1e-3 < abs(moved(0.999) / moved(0.9999) - 1) < 1e-2


def test_small_updates_add_up_in_bfloat16_and_an_assigned_value_wins(backend):
    params = {"w": pa.variable([1.0, 1.0], dtype=BF16, backend=backend)}
    update = pa.jit(lambda opt, params: opt.update(params, ones_like(params)))
    opt = optim.SGD(params, 2.0**-12)
    for _ in range(64):
        params, opt = update(opt, params)
    assert params["w"].dtype == BF16
    assert plain(params["w"].value) == [1 - 2**-6] * 2
    params["w"].assign([5.0, 1 - 2**-6])
    assert plain(update(opt, params)[0]["w"].value) == [5, 1 - 2**-6]


def test_parameters_and_optimizer_may_change_dtype_between_updates(backend):
    params = on(backend, np.float32([1]))
    opt = pa.convert(optim.SGD(params, 2.0**-12, momentum=1e-9), backend, dtype=BF16)
    params, opt = steps(opt, pa.convert(params, backend, dtype=BF16), 32)
    assert plain(params) == [1 - 2**-7]
    assert opt.state["<root>"]["velocity"].dtype == np.float32
    assert steps(opt, pa.convert(params, backend, dtype="float32"), 1)[1].masters == {}


def test_another_rate_traces_nothing_again(framework):
    traces = []

    @pa.jit
    def step(opt, params):
        traces.append(None)
        return opt.update(params, params)[0]

    params = on(framework, np.float32(1))
    opt = optim.SGD(params, 0.5)
    found = [step(opt, params), step(optim.SGD(params, np.float32(0.25)), params)]
    opt.lr = 1
    found += [step(opt, params), step(nest.replace(opt, {"lr": 0.75}), params)]
    opt.lr.assign(0)
    assert plain([*found, step(opt, params)]) == [0.5, 0.75, 0, 0.25, 1]
    assert len(traces) == 1


def test_a_population_has_a_rate_each_under_vmap_and_scan(backend):
    def train(params, opt):
        return pa.scan(lambda c, _: (c[1].update(c[0], c[0]), None), (params, opt), length=3)[0][0]

    params, rates = on(backend, [np.float32([8]), np.float32([0.5, 0.25])])
    made_inside = pa.jit(pa.vmap(lambda lr: train(params, optim.SGD(params, lr))))(rates)
    stacked = nest.stack([optim.SGD(params, lr) for lr in (0.5, 0.25)])
    assert plain(made_inside) == plain(pa.vmap(train, (None, 0))(params, stacked)) == [[1], [3.375]]


def test_a_gradient_flows_through_an_update(framework):
    def after(lr, weight):
        return optim.SGD(weight, lr).update(weight, weight * weight)[0]

    found = pa.grad(after, argnums=(0, 1))(*on(framework, [np.float32(0.25), np.float32(3)]))
    assert plain(found) == (-9, -0.5)


def test_training_goes_on_alike_after_a_save_and_a_load_elsewhere(backend, tmp_path):
    params = {"w": pa.variable([1.0, 2.0], dtype=BF16, backend=backend), "b": on(backend, W["w"])}
    schedule = optim.cosine(0.1, 10, warmup=2)
    opt = optim.AdamW(params, schedule, decay_where=lambda path: path == ("w",))
    params, opt = steps(opt, params, 3, lambda x: x)
    pa.save(tmp_path / "run", (params, opt))
    other = BACKENDS[BACKENDS.index(backend) - 1]
    loaded, resumed = pa.load(tmp_path / "run", backend=other)
    found, expected = [
        nest.leaves(pa.convert(steps(o, p, 3, lambda x: x), "numpy", dtype="float32"))
        for o, p in ((resumed, loaded), (copy.deepcopy(opt), params))
    ]
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


def test_a_schedule_is_any_function_of_the_count_from_zero(backend):
    params = on(backend, np.float32(0))
    assert plain(steps(optim.SGD(params, lambda count: 0.5**count), params, 3)[0]) == -1.75
    assert plain(steps(optim.SGD(params, lambda count: 2), params, 2)[0]) == -4


def test_schedules_have_their_values(backend):
    counts = on(backend, np.int32([0, 45, 100, 200]))
    np.testing.assert_allclose(
        host(pa.jit(optim.cosine(1e-3, 100))(counts)), [1e-3, 5.7822e-4, 0, 0], rtol=1e-5
    )
    np.testing.assert_allclose(host(optim.linear(1, 3, 1e2)(counts)), [1, 1.9, 3, 3], rtol=1e-6)
    assert optim.cosine(2.0, np.int64(10), warmup=4, end=1)(1) == 0.5


def test_clipping_sums_in_float32_and_counts_a_tie_once(backend):
    tied = pa.variable([3000, 4000], dtype="float16", backend=backend)
    grads, norm = optim.clip_by_global_norm([tied, tied, on(backend, np.int32(7)), None], 1)
    assert (host(norm).dtype, plain(norm), plain(grads[2:])) == (np.float32, 5000, [7, None])
    assert grads[0] is grads[1]
    np.testing.assert_array_equal(host(grads[0].value), np.float16([0.6, 0.8]))


def test_clipping_leaves_small_gradients_and_hides_no_infinity(backend):
    def clipped(values, limit):
        return host(optim.clip_by_global_norm(on(backend, np.float32(values)), limit))

    assert plain(clipped([0, 0], 0)) == ([0, 0], 0)
    assert plain(clipped([3, 4], np.inf)) == plain(clipped([3, 4], 5)) == ([3, 4], 5)
    grads, norm = clipped([np.inf, 1], 1)
    assert np.isnan(grads).all()
    assert norm == np.inf


def test_polyak_moves_a_frozen_target_and_keeps_small_steps(backend):
    source = Model(backend)
    target = nest.map(lambda x: x * 0, source)
    pa.freeze(target)
    moved = optim.polyak(target, source, 0.25)
    assert plain(nest.leaves(moved)) == [[0.25, 0.5], 0.25, 3, 0.25, [0.25, 0.25]]
    assert moved.encode is moved.decode
    assert not moved.encode.trainable
    one, two = on(backend, [np.ones((), BF16), np.full((), 2, BF16)])
    assert plain(optim.polyak(one, two, 2**-10)) == 1 + 2**-10


W = {"w": np.ones(2, np.float32)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: optim.Adam(w).update(w, {"v": w["w"]}), "grads lacks 'w' and has 'v'"),
        (lambda w: optim.Adam(w).update(w, (w, 1.0)), "grads"),
        (lambda w: optim.Adam(w).update(w, {"w": w["w"][:1]}), r"at w: .* \[2\], found \[1\]"),
        (lambda w: optim.Adam(w).update(w, {"w": None}), "at w: .* found NoneType"),
        (lambda w: optim.Adam(w).update([w], [w]), r"made for a nest without \[0\].w"),
        (lambda w: optim.Adam({"w": w["w"][:1]}).update(w, w), r"at w: .* made for shape \[1\]"),
        (lambda w: optim.Adam(w, w["w"]).update(w, w), "at lr: .* pa.vmap"),
        (lambda w: optim.Adam({"n": 1.0}), "something to train"),
        (lambda w: optim.Adam(w, -1), "at lr: .* found -1"),
        (lambda w: optim.Adam(w, "1e-3"), "at lr: expected a number, found str"),
        (lambda w: optim.Adam(w, betas=(0.9, 1)), "at betas"),
        (lambda w: optim.SGD(w, 1, nesterov=True), "at momentum"),
        (lambda w: optim.AdamW(w, decay_where=lambda path: path == "w"), r"such as \('w',\)"),
        (lambda w: optim.AdamW(w, decay_where="w"), "a function of a path"),
        (lambda w: optim.cosine(1, 10, warmup=10), "at steps: .* at least 11"),
        (lambda w: optim.clip_by_global_norm(w, -1), "at max_norm"),
        (lambda w: optim.polyak(w, w, 2), "at tau: .* from 0 to 1"),
        (lambda w: optim.polyak(w, {"w": w["w"][:1]}, 0.5), "at w: expected a source of shape"),
    ],
)
def test_what_does_not_fit_is_refused(backend, call, message):
    with pytest.raises(pa.NestError, match=message):
        call(on(backend, W))


def test_the_parts_load_on_first_use():
    code = """
        import sys
        import polyarray as pa
        names = ["distributions", "nn", "optim"]
        print([f"polyarray.{name}" in sys.modules for name in names], set(names) <= set(dir(pa)))
        print(pa.optim.Adam.__name__, hasattr(pa, "layers"))
    """
    assert run(code) == "[False, False, False] True\nAdam False"
