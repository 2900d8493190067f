"""A repeated call on torch takes a short way, and loses nothing by it, compiled or not."""

import functools

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import polyarray as pa
from polyarray import nest


@pytest.fixture(scope="module", params=[False, True], ids=["replayed", "fused"])
def jit(request):
    return functools.partial(pa.jit, fuse=request.param)


def layer(w, x):
    return (x @ w) * 2


@pytest.fixture(scope="module")
def jitted(jit):
    return jit(layer, history=False)


def operands(seed):
    rng = np.random.default_rng(seed)
    return [torch.tensor(rng.integers(0, 9, (2, 2)), dtype=torch.float32) for _ in range(2)]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_repeated_calls_give_what_the_plain_call_gives(jitted, mode):
    forms = [lambda x: x, torch.Tensor.numpy, torch.t, lambda x: torch.complex(x, x).conj().imag]
    results, expected = [], []
    for seed, form in enumerate([form for form in forms for _ in range(3)]):
        w, x = operands(seed)
        with mode():
            results.append(jitted(torch.nn.Parameter(w), form(x)))
        expected.append(layer(w, torch.as_tensor(form(x))).tolist())
    assert [y.tolist() for y in results] == expected
    assert torch.is_grad_enabled()
    assert not any(y.requires_grad for y in results)


def test_a_repeated_call_works_inside_torch_compile(jitted):
    outer = torch.compile(lambda w, x: jitted(w, x + 1) + 1, backend="eager")
    for w, x in map(operands, range(3)):
        jitted(w, x)
        assert outer(w, x).tolist() == (layer(w, x + 1) + 1).tolist()


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_repeated_call_becomes_part_of_a_graph_that_torch_records(jitted, mode):
    w, x = operands(0)
    jitted(w, x), jitted(w, x)
    graph = make_fx(lambda w, x: jitted(w, x), tracing_mode=mode)(w, x)
    assert graph(x, w).tolist() == layer(x, w).tolist()


def test_results_of_a_repeated_call_share_no_memory(jit):
    def fn(w, x):
        y = layer(w, x)
        return y, y, y[0], x, x[1]

    compiled = jit(fn)
    for w, x in map(operands, range(3)):
        results = compiled(w, x)
        assert [y.tolist() for y in results] == [y.tolist() for y in fn(w, x)]
        assert len({y.untyped_storage().data_ptr() for y in [*results, x]}) == 6


def test_a_repeated_call_reads_and_writes_what_it_closes_over(jit):
    w, count = pa.variable(np.eye(2, dtype=np.float32), backend="torch"), torch.zeros(2, 2)

    def fn(x):
        count.add_(1)
        return layer(w.value, x)

    compiled = jit(fn)
    for new, x in map(operands, range(3)):
        w.assign(new)
        assert compiled(x).tolist() == layer(new, x).tolist()
    assert count.unique().tolist() == [3]


def test_a_bad_index_in_a_repeated_call_raises(jit):
    rows, take = torch.arange(3.0), jit(nest.take)
    assert [take(rows, np.array([i])).item() for i in range(3)] == [0, 1, 2]
    with pytest.raises((IndexError, RuntimeError), match="out of (range|bounds)"):
        take(rows, np.array([3]))


def test_a_repeated_call_still_checks_the_layout_of_an_operators_result():
    layouts = [torch.clone, torch.clone, lambda x: x.T.contiguous().T]

    @torch.library.custom_op("polyarray_tests::fickle", mutates_args=())
    def fickle(x: torch.Tensor) -> torch.Tensor:
        return layouts.pop(0)(x)

    fickle.register_fake(torch.empty_like)
    x, compiled = operands(0)[0], pa.jit(lambda x: fickle(x) * 2, fuse=True)
    assert [compiled(x).tolist() for _ in range(2)] == [(x * 2).tolist()] * 2
    with pytest.raises(AssertionError, match="stride"):
        compiled(x)


def test_a_tensor_that_only_a_repeated_call_was_given_is_still_guarded(jit):
    compiled, (w, x) = jit(layer), operands(0)
    for _ in range(3):
        parameter = torch.nn.Parameter(w.clone())
        y = compiled(parameter, x)
    with pytest.raises(pa.BackendError, match="history=True"):
        (y.sum() + parameter.sum()).backward()


def _in_place(x, y):
    return x.clone().remainder_(y)


AWKWARD = {
    "floor_divide": lambda x, y: x // y,
    "by a number": lambda x, _: x // 0.1,
    "of a number": lambda _, y: torch.floor_divide(2, y),
    "remainder": lambda x, y: x % y,
    "in place": _in_place,
    "power": lambda x, _: x**-0.5,
    **{
        fn.__name__: lambda x, _, fn=fn: fn(x)
        for fn in (torch.expm1, torch.atanh, torch.acosh, torch.erf, torch.celu, torch.selu)
    },
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fusing_changes_only_rounding_at_awkward_values(dtype):
    def every(x, y):
        return {name: fn(x, y) for name, fn in AWKWARD.items()}

    values = torch.tensor([0, 1e-20, 1e-7, 0.1, 0.19, 0.5, 1, 3, 1e10, np.inf, np.nan], dtype=dtype)
    x, y = torch.cartesian_prod(*[torch.cat([values, -values])] * 2).T.contiguous()
    expected = pa.jit(every, fuse=False)(x, y)
    torch.testing.assert_close(
        pa.jit(every, fuse=True)(x, y), expected, rtol=1e-5, atol=0, equal_nan=True
    )
