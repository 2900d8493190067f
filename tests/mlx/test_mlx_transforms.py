"""Transforms on MLX, above all where its own would fail or go wrong."""

import re

import differential
import mlx.core as mx
import numpy as np
import pytest
from support import ROOT, plain, python

import polyarray as pa

xp = pa.get_backend("mlx").xp


@pytest.fixture
def unfused():
    """On the CPU, `mx.compile` spends a second in the C++ compiler for each chain of operations."""
    mx.disable_compile()
    yield
    mx.enable_compile()


@pytest.mark.usefixtures("unfused")
def test_random_programs_give_numpys_answer():
    judged = [differential.check(differential.generate(seed), ["mlx"]) for seed in range(200)]
    assert sum(judged) > 150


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


def test_cartpole_is_solved():
    output = python(ROOT / "docs/examples/cartpole.py", POLYARRAY_BACKEND="mlx").stdout
    assert output.startswith("training on mlx")
    assert float(re.search(r"mean return (\S+) over", output)[1]) >= 475
