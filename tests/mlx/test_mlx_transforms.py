"""Transforms on MLX, above all where its own would fail or go wrong."""

import differential
import mlx.core as mx
import numpy as np
import pytest
from support import host, plain

import polyarray as pa

xp = pa.get_backend("mlx").xp


@pytest.mark.usefixtures("unfused")
def test_random_programs_give_numpys_answer():
    judged = [differential.check(differential.generate(seed), ["mlx"]) for seed in range(200)]
    assert sum(judged) > 150


def test_random_programs_give_numpys_answer_when_they_are_fused():
    programs = [differential.generate(seed) for seed in range(200, 500)]
    compiled = [x for x in programs if "T.jit" in x.text and x.x.size and "T.cond" not in x.text]
    judged = [differential.check(program, ["mlx"]) for program in compiled[:20]]
    assert sum(judged) > 15


def test_jit_sees_what_a_function_closes_over_as_it_is_now():
    weight, array, table = pa.variable(1.0, backend="mlx"), mx.ones(1), np.float32([1])
    settings = {"scale": 1.0}
    fn = pa.jit(lambda x: xp.stack([weight.value, array[0], (x + table)[0], x + settings["scale"]]))
    assert plain(fn(mx.array(0.0))) == [1, 1, 1, 1]
    weight.assign(2.0)
    array[0], table[0] = 3, 4
    assert plain(fn(mx.array(0.0))) == [2, 3, 4, 1]
    settings["scale"] = 5.0
    assert plain(fn(mx.array(0.0))) == [2, 3, 4, 5]


def test_a_jitted_function_may_close_over_a_traced_array():
    def outer(x):
        return pa.jit(lambda y: x * y + 1)(mx.array(3.0))

    for transforms in (pa, mx):
        assert plain(transforms.grad(outer)(mx.array(2.0))) == 3
        assert plain(transforms.vmap(outer)(mx.array([1.0, 2.0]))) == [4, 7]


def test_mlxs_own_transforms_take_a_function_that_is_already_compiled():
    fn, x = pa.jit(lambda x: xp.sum(x * x)), mx.array([1.0, 2.0])
    found = fn(x), mx.grad(fn)(x), mx.vmap(fn)(x[None]), mx.compile(fn)(x), fn(x * 2)
    assert plain(found) == (5, [2, 4], [5], 5, 20)


def doubled(x):
    return pa.while_loop(lambda own: own < 4, lambda own: own * 2, x)


def test_a_loop_runs_plainly_under_jit_and_vmap():
    fn = pa.jit(pa.vmap(lambda x: pa.cond(x > 0, doubled, xp.negative, x)))
    assert plain(fn(mx.array([3.0, 0.0, -1.0]))) == [6, 0, 1]
    assert plain(fn(mx.array([1.0, 5.0, 2.0]))) == [4, 5, 4]


def test_a_loop_under_mlxs_own_vmap_names_the_fix():
    with pytest.raises(pa.BackendError, match="pa.while_loop needs values.*use pa.jit and pa.vmap"):
        mx.vmap(doubled)(mx.ones(2))


def test_a_python_branch_is_refused_each_time_and_harms_nothing():
    fn = pa.jit(lambda x: x if x else -x)
    for _ in range(2):
        with pytest.raises(pa.BackendError, match="choose with pa.cond"):
            fn(mx.array(1.0))
    assert 0 <= mx.random.uniform().item() < 1


def test_mlxs_own_noise_is_new_for_each_call_and_row():
    def noise(_):
        return mx.random.randint(0, 2**20)

    mx.random.seed(0)
    compiled, x = pa.jit(lambda _: mx.random.categorical(mx.zeros(9999))), mx.zeros(2)
    assert compiled(x).item() != compiled(x).item()
    assert len(set(plain(pa.vmap(noise)(x)))) == 2
    with pytest.raises(pa.BackendError, match="runs the function again"):
        pa.vjp(lambda own: own * 0 * noise(own), x)[1](x)


def test_vmap_broadcasts_the_operands_of_a_bitwise_operator():
    rows, mask = np.int32([[1, 2, 3], [7, 6, 5]]), mx.array([1, 2, 4])
    found = pa.vmap(lambda x: (x & mask, x << 1, xp.bitwise_xor(x, mask)))(mx.array(rows))
    assert plain(found) == plain((rows & [1, 2, 4], rows << 1, rows ^ [1, 2, 4]))


def test_each_output_gets_its_own_cotangent():
    _, pullback = pa.vjp(lambda x: [x, x, pa.stop_gradient(x), x * 3], mx.array(1.0))
    assert plain(pullback([1.0, 10.0, 100.0, 1000.0])) == (3011,)


def test_a_pullback_sees_what_the_first_run_did():
    def slopes(x):
        pullbacks = []
        for scale in (2.0, 3.0):
            pullbacks.append(pa.vjp(lambda own: own * scale, x)[1])  # noqa: B023
        return [pullback(1.0)[0] for pullback in pullbacks]

    assert plain(slopes(mx.array(0.0))) == [2, 3]
    assert plain(pa.jacobian(lambda x: x * x)(mx.array([1.0, 3.0]))) == [[2, 0], [0, 6]]
    assert plain(pa.jvp(lambda x: x * x, (mx.array(3.0),), (0.5,))) == (9, 3)


def test_reading_a_value_after_an_inner_gradient_keeps_the_outer_one():
    def fn(x):
        square = x * x
        value, slope = pa.value_and_grad(lambda own: own * own * square)(x)
        return value + slope + square if square > 0 and value > 0 else x

    assert plain(pa.grad(fn)(mx.array(2.0))) == 60


def test_a_python_number_never_cuts_a_gradient():
    x = mx.array(3.0)
    for cutting in (lambda x: x * float(x), lambda x: x * (x * 2).item()):
        with pytest.raises(pa.BackendError, match="no gradient flows"):
            pa.grad(cutting)(x)
    slope = pa.grad(lambda x, y: x * float(pa.stop_gradient(-x)) * float(y))(x, mx.array(2.0))
    assert plain(slope) == -6


def test_a_custom_gradient_holds_under_vmap_and_remat():
    rounded = pa.custom_gradient(lambda x: (xp.round(x), lambda cotangent: (cotangent * 5,)))
    for fn in (rounded, pa.vmap(rounded), pa.remat(rounded)):
        assert plain(pa.grad(lambda x, fn=fn: xp.sum(fn(x)))(mx.array([0.2, 0.7]))) == [5, 5]


def test_a_write_inside_a_transform_leaves_the_callers_array_alone():
    def bumped(x):
        x += 1
        return x

    x = mx.array(1.0)
    assert plain([pa.cond(True, bumped, bumped, x), pa.grad(bumped)(x), x]) == [2, 1, 1]
    with pytest.raises(pa.BackendError, match="wrote to an argument in place"):
        pa.jit(bumped)(x)


def test_remat_of_a_layer_works_in_a_function_that_runs_uncompiled():
    def loss(layer, x):
        return xp.sum(pa.remat(layer)(pa.cond(x[0] > 0, xp.negative, xp.abs, x)))

    layer = pa.convert(pa.nn.Linear(1, 1, key=pa.random.key(0)), "mlx")
    assert plain(pa.jit(pa.grad(loss))(layer, mx.array([2.0])).weight.value) == [[-2]]


@pytest.mark.usefixtures("unfused")
@pytest.mark.parametrize(
    "read",
    [
        lambda x, i: x[i],
        lambda x, i: x[-i, 0],
        lambda x, i: x[2_000_000_000],
        lambda x, i: x[[0, -2_000_000_000]],
        lambda x, i: (x * 2).T[..., i],
        lambda x, i: xp.tanh(x)[None, i[None], ::-1],
        lambda x, i: pa.ops.softmax(x)[i * 0, i],
        lambda x, i: xp.arange(3.0)[i],
        lambda x, i: next(iter(x))[i],
        lambda x, i: pa.stop_gradient(x)[i],
        lambda x, i: pa.vmap(lambda row: row[i])(x),
        lambda x, i: pa.scan(lambda _, row: (None, row[i]), None, x)[1],
        lambda x, i: pa.cond(i > 0, lambda own: own[i], lambda own: own[0], x),
        lambda x, i: pa.value_and_grad(lambda own: own[i, i])(x)[0],
    ],
)
def test_an_index_out_of_range_never_reads_another_row(read):
    x, far = mx.ones((3, 2)), mx.array(2_000_000_000)
    for call in (pa.jit(read), lambda x, i: pa.vmap(read)(x[None], i[None])):
        try:
            found = host(call(x, far))
        except IndexError as error:
            found = str(error)
        assert "out of range" in found if isinstance(found, str) else np.isnan(found).all()


def test_only_the_entries_of_an_index_that_are_out_of_range_are_lost():
    x, i = mx.arange(12.0).reshape(2, 3, 2), mx.array([[-1, 3], [0, 1]])
    found = host(pa.vmap(lambda i, x: x[:, i, i % 2])(i, mx.stack([x, x])))
    np.testing.assert_array_equal(found, [[[5, np.nan], [11, np.nan]], [[0, 3], [6, 9]]])


def test_an_index_that_cant_be_checked_is_refused_with_the_fix():
    table, far = mx.ones(3), mx.array([2_000_000_000])
    with pytest.raises(pa.BackendError, match=r"xp.asarray\(x\)\[i\]"):
        pa.jit(lambda x, i: mx.tanh(x)[i])(table, far)
    with pytest.raises(pa.BackendError, match=r"xp.asarray\(x\)\[i\]"):
        pa.vmap(lambda i: table[i])(far)
    assert np.isnan(host(pa.vmap(lambda i: xp.asarray(table)[i])(far))).all()
    assert type(table) is mx.array


def _written(y, i):
    y[mx.array([i])] = 0
    return y


@pytest.mark.usefixtures("unfused")
@pytest.mark.parametrize(
    "read",
    [
        lambda y, i: y[i],
        lambda y, i: y[mx.array([9, 0, i - 1])[1:] + 1],
        lambda y, i: y[None][:, mx.arange(abs(i) + 1) * np.sign(i).item()],
        lambda y, i: mx.take_along_axis(y, mx.array([i]), 0),
        _written,
    ],
)
def test_a_constant_index_into_mlxs_own_array_is_checked(read):
    x = mx.arange(3.0)
    for transform in (pa.jit, pa.grad, lambda fn: lambda x: pa.vmap(fn)(x[None])):
        for i in (2, -2):
            assert np.isfinite(host(transform(lambda x, i=i: read(mx.exp(x), i).sum())(x))).all()
        for i in (3, -4):
            with pytest.raises(IndexError, match="size 3"):
                transform(lambda x, i=i: read(mx.exp(x), i).sum())(x)


def test_an_argument_that_indexes_mlxs_own_array_is_checked_without_a_compiler():
    def picked(x, i):
        return mx.exp(x)[mx.arange(2), i].sum()

    def uncompiled(x, i):
        return pa.cond(x[0, 0] > 0, picked, picked, x, i)

    for call in (pa.grad(picked), pa.jit(uncompiled), uncompiled):
        assert np.isfinite(host(call(mx.ones((2, 3)), mx.array([0, 2])))).all()
        with pytest.raises(IndexError, match="size 3"):
            call(mx.ones((2, 3)), mx.array([0, 2_000_000_000]))


@pytest.mark.parametrize("transform", [pa.jit, lambda fn: lambda x: pa.vmap(fn)(x[None])[0]])
def test_checking_an_index_takes_no_stop_gradient_away(transform):
    x, fn = mx.arange(3.0), transform(lambda x: mx.multiply(x, pa.stop_gradient(x))[1])
    for _ in range(3):
        assert plain([fn(x), mx.grad(fn)(x), pa.grad(fn)(x)]) == [1, [0, 1, 0], [0, 1, 0]]


def test_a_write_out_of_range_is_refused():
    def marked(x, i):
        own = x * 2
        own[i] = 0
        return own

    assert plain(pa.jit(marked)(mx.ones(2), mx.array(1))) == [2, 0]
    with pytest.raises(IndexError):
        pa.jit(marked)(mx.ones(2), mx.array(2_000_000_000))


@pytest.mark.usefixtures("unfused")
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: (x * ~(x > 4), x[:, 0, 0] * (i / 4), 7 // (i + 1), x // 1.5, 1 & i),
        lambda x, i: (x[i], x[np.array([1, 0])], x[:, i], x[..., i - 2], x[()], x[np.int64(1)]),
        lambda x, i: (x[i, i], x[:, i, i], x[i, :, i], x[None, i, 1], x[::-1], i @ i),
        lambda x, i: (x * np.array([1 / 3]), np.array([1 / 3]) + x),
    ],
)
def test_operators_inside_a_transform_are_numpys(fn):
    x, i = np.arange(18, dtype=np.float32).reshape(2, 3, 3), np.int32([1, 0])
    mapped = [y[0] for y in pa.vmap(fn)(mx.array(x[None]), mx.array(i[None]))]
    for found in (pa.jit(fn)(mx.array(x), mx.array(i)), mapped):
        assert plain(list(found)) == plain(list(fn(x, i)))
        assert {type(y) for y in found} == {mx.array}


def test_a_trace_is_made_for_each_size():
    runs, rows = [], pa.VariableSchema([pa.BATCH], "float32")
    traced = pa.trace(lambda x: runs.append(1) or (x.sum(), len(x)), rows, backend="mlx")
    sizes = [2, 3, 2, 0]
    assert [plain(traced(np.ones(n, np.float32))) for n in sizes] == [(n, n) for n in sizes]
    assert len(runs) == 3


def test_an_exported_function_runs_in_mlx_alone(tmp_path):
    layer, x = pa.nn.Linear(2, 1, key=pa.random.key(0)), np.float32([[1, 2]])
    pa.export(layer, tmp_path / "f", pa.schema_of(x), backend="mlx")
    with pytest.raises(pa.BackendError, match="fixed sizes"):
        pa.export(layer, tmp_path / "f", pa.schema_of(x, [pa.BATCH]), backend="mlx")
    with pytest.raises(pa.BackendError, match="can't export a function that needs"):
        pa.export(doubled, tmp_path / "f", pa.schema_of(x[0, 0]), backend="mlx")
    with pytest.raises(pa.BackendError, match="draws from mx.random"):
        pa.export(lambda x: x + mx.random.normal(), tmp_path / "f", pa.schema_of(x), backend="mlx")
    [found] = mx.import_function(str(tmp_path / "f"))(mx.array(x))
    np.testing.assert_allclose(host(found), layer(x), rtol=1e-6)
    assert [path.name for path in tmp_path.iterdir()] == ["f"]
