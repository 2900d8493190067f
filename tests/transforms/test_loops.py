"""scan, cond and while_loop give what Python's own loops give, and one error on every backend."""

import warnings

import numpy as np
import pytest
from support import f32, host, plain

import polyarray as pa
from polyarray import nest

XS = np.float32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture(params=["plain", "jit"])
def run(request, backend):
    """Call a function on arguments in each backend, as it is and compiled."""
    wrap = pa.jit if request.param == "jit" else lambda fn: fn
    return lambda fn, *args: wrap(fn)(*pa.convert(args, backend))


class Counter(pa.Module):
    def __init__(self):
        self.total = self.same = pa.variable(f32(2), backend="numpy")
        self.name = "c"


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_keeps_the_order_of_xs(run, reverse):
    def step(carry, x):
        total = carry["total"] * 2 + x["a"]
        return {"n": carry["n"] + 1, "total": total}, (total, None, "tag", 1)

    def fn(xs):
        return pa.scan(step, {"total": f32(2), "n": 0}, {"a": xs, "b": None}, reverse=reverse)

    carry, ys = run(fn, XS)
    totals = [[27, 34], [13, 16], [5, 6]] if reverse else [[1, 2], [5, 8], [15, 22]]
    assert plain(ys) == (totals, None, "tag", [1, 1, 1])
    assert plain(carry) == {"total": totals[0 if reverse else -1], "n": 3}
    assert host(carry["n"]).dtype == np.int32


def test_scan_of_no_steps_has_the_shapes_of_its_results(run):
    carry, ys = run(lambda xs: pa.scan(lambda c, x: (c + x, x[:1]), XS[0], xs), XS[:0])
    assert (plain(carry), tuple(ys.shape)) == ([1, 2], (0, 1))


def test_scan_takes_a_length_and_a_module(run):
    def fn(counter, x):
        def step(own, _):
            return nest.map(lambda total: total + x, own), None

        return pa.scan(step, counter, length=np.int64(3))

    counter, ys = run(fn, Counter(), XS[0])
    assert (plain(counter.total.value), counter.name, ys) == ([3, 6], "c", None)
    assert counter.total is counter.same


def test_python_numbers_become_narrow_arrays_and_fit_their_place(run):
    def fn(xs):
        return pa.scan(lambda c, _: ((0, c[1] + 1, True, 2.0), None), (1.0, 1, False, xs[0, 0]), xs)

    carry = host(run(fn, XS.astype(np.float16))[0])
    assert [x.dtype.name for x in carry] == ["float32", "int32", "bool", "float16"]
    assert plain(carry) == (0, 4, True, 2)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_gives_the_chosen_branch_alone(run, sign):
    def fn(x):
        xp = pa.array_namespace(x)
        return pa.cond(x > 0, lambda v: {"a": xp.sqrt(v), "b": 1}, lambda v: {"b": 2, "a": -x}, x)

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        found = plain(run(fn, np.float32(4 * sign)))
    assert found == ({"a": 2, "b": 1} if sign > 0 else {"a": 4, "b": 2})


def test_the_other_branch_may_be_out_of_range_or_endless(run):
    def fn(x, i):
        def risky():
            return nest.take(x, pa.while_loop(lambda n: n != 0, lambda n: n - 1, i) + i)

        return pa.cond(i >= 0, risky, lambda: x[0])

    assert plain(run(fn, XS, np.int32(-9))) == [1, 2]


@pytest.mark.parametrize("limit", [0, 20])
def test_while_loop_runs_until_its_test_fails(run, limit):
    def fn(x, most):
        return pa.while_loop(lambda c: c[1][0] < most, lambda c: (c[0] + 1, c[1] * 2), (0, x))

    assert plain(run(fn, XS[0], np.float32(limit))) == ((5, [32, 64]) if limit else (0, [1, 2]))


def test_loops_nest(run):
    def halvings(total, x):
        def step(c):
            return c[0] + 1, pa.cond(c[1] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, c[1])

        count, _ = pa.while_loop(lambda c: c[1] > 1, step, (0, x))
        return total + count, count

    assert plain(run(lambda xs: pa.scan(halvings, 0, xs), np.int32([1, 6, 7]))) == (24, [0, 8, 16])


def test_vmap_lets_each_row_loop_and_branch_by_itself(run):
    def row(x, n):
        def step(c):
            return c[0] + 1, c[1] + nest.take(x, c[0])

        total = pa.while_loop(lambda c: c[0] < n, step, (0, 0.0))[1]
        return total, pa.cond(n < 2, lambda: nest.take(x, n), lambda: x[0] * -1)

    assert plain(run(pa.vmap(row), XS, np.int32([2, 0, 1]))) == ([3, 0, 5], [-1, 3, 6])


def test_results_share_no_memory_with_the_arguments(backend):
    x = pa.convert(XS[0].copy(), backend)
    results = [
        *pa.scan(lambda c, _: (c, None), (x, x), length=1)[0],
        pa.cond(True, lambda v: v, lambda v: v, x),
        pa.while_loop(lambda _: False, lambda v: v, x),
        pa.stop_gradient(x),
    ]
    if pa.get_backend(backend).mutable:
        for result in results:
            result += 1
    assert plain(x) == [1, 2]
    assert all(plain(result) == plain(results[0]) for result in results)


def test_a_loop_in_a_transform_uses_its_backend(backend):
    seen = []

    def fn(x):
        total, _ = pa.scan(lambda c, row: (c + row * x, None), 0.0, XS[0])
        seen.append(pa.backend_of(total).name)
        return total

    assert plain(pa.jit(fn)(pa.convert(np.float32(2), backend))) == 6
    assert set(seen) == {backend}


def test_a_compiled_loop_reads_current_weights(backend):
    w = pa.variable(1.0, backend=backend)
    total = pa.jit(lambda xs: pa.scan(lambda c, x: (c + w.value * x, None), 0.0, xs)[0])
    xs = pa.convert(XS[0], backend)
    assert plain(total(xs)) == 3
    w.assign(2)
    assert plain(total(xs)) == 6


def test_trace_leaves_the_length_and_the_batch_open(backend):
    def fn(xs):
        xp = pa.array_namespace(xs)
        mean = xp.mean(xs)

        def step(total, x):
            total = pa.cond(xp.sum(x) > 3, lambda: total + x, lambda: total * mean)
            return total, xp.sum(total)

        return pa.scan(step, xp.sum(xs, axis=0), xs, reverse=True)

    traced = pa.trace(fn, pa.VariableSchema([pa.TIMESTEPS, pa.BATCH], "float32"), backend=backend)
    for xs in (XS, XS.T.copy(), XS[:1]):
        nest.map(np.testing.assert_allclose, host(traced(xs)), fn(xs))


def widen(x):
    return pa.array_namespace(x).stack([x, x])


FAULTS = {
    "at carry.h: the next carry has float32[2, 2], but the first carry has float32[2]": (
        lambda xs: pa.scan(lambda c, x: ({"h": widen(x)}, None), {"h": xs[0]}, xs)
    ),
    "at carry: the next carry has float32[], but the first carry has int32[]; cast one": (
        lambda xs: pa.scan(lambda c, x: (x[0], None), 0, xs)
    ),
    "at carry: the next carry lacks 'a' and has 'b', unlike the first carry": (
        lambda xs: pa.scan(lambda c, x: ({"b": x}, None), {"a": xs[0]}, xs[:0])
    ),
    "at carry[1]: the next carry has 'b', but the first carry has 'a'": (
        lambda xs: pa.while_loop(lambda c: c[0] > 0, lambda c: (c[0], "b"), (xs[0, 0], "a"))
    ),
    "at xs.b: the length is 2, but that of xs.a is 3": (
        lambda xs: pa.scan(lambda c, x: (c, None), 0, {"a": xs, "b": xs[0]})
    ),
    "at xs: the length is 3, but length is 4": (
        lambda xs: pa.scan(lambda c, x: (c, None), 0, xs, length=4)
    ),
    "at xs[0]: a scalar has no axis": lambda xs: pa.scan(lambda c, x: (c, None), xs, [1, 2]),
    "scan needs arrays in xs, or a length": lambda xs: pa.scan(lambda c, x: (c, None), xs),
    "length can't be negative": lambda xs: pa.scan(lambda c, x: (c, None), xs, length=-1),
    "length must be an integer": lambda xs: pa.scan(lambda c, x: (c, None), xs, length=2.0),
    "must return (carry, y), found dict": lambda xs: pa.scan(lambda c, x: {"c": c}, 0, xs),
    "pred must be a bool scalar, found float32[]": lambda xs: pa.cond(xs[0, 0], int, int),
    "pred must be a bool scalar, found bool[2]; reduce": lambda xs: pa.cond(xs[0] > 0, int, int),
    "go_on's result must be a bool scalar, found NoneType": (
        lambda xs: pa.while_loop(lambda c: None, lambda c: c, xs)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_one_error_with_its_path(run, message):
    with pytest.raises(pa.NestError) as caught:
        run(FAULTS[message], XS)
    assert message in str(caught.value)


def test_a_body_must_be_pure(run):
    def fn(counter, xs):
        return pa.scan(lambda c, x: (counter.total.assign(x), None), None, xs)

    with pytest.raises(pa.BackendError, match="must be pure"):
        run(fn, Counter(), XS)


def test_traced_branches_must_agree(framework):
    branches = {
        r"at result\[0\]: if_false has float32\[2, 2\], but": lambda x: [widen(x)],
        r"at result\[0\]: if_false has None, but if_true has an array": lambda x: [None],
    }
    call = pa.jit(lambda x, other: pa.cond(x[0] > 0, lambda x: [x], other, x))
    for message, branch in branches.items():
        with pytest.raises(pa.NestError, match=message):
            call(pa.convert(XS[0], framework), branch)


def test_an_eager_cond_runs_only_the_chosen_branch(backend):
    runs, x = [], pa.convert(np.float32(1), backend)
    for pred in (x > 0, x < 0, False):
        pa.cond(pred, lambda x: runs.append("true") or x, lambda x: runs.append("false") or x, x)
    assert runs == ["true", "false", "false"]


def test_a_branch_that_is_not_chosen_spoils_no_compiled_function(backend):
    total = pa.jit(lambda xs: pa.scan(lambda c, x: (c + x, None), 0.0, xs)[0])
    grown = pa.jit(lambda x: pa.while_loop(lambda c: c < 100, lambda c: c * 2, x))
    xs, one, zero = pa.convert([XS[0], np.float32(1), np.float32(0)], backend)
    assert plain(pa.cond(False, total, lambda own: own[0], xs)) == 1
    assert plain([total(xs), grown(one)]) == [3, 128]
    assert plain(pa.cond(zero > 0, grown, lambda x: x, zero)) == 0


def test_a_traced_scalar_is_an_index(run):
    table = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

    def picks(t, i):
        return t[i], t[1, i], t[..., i], t[i, None, 1:, i], t[:, i, ...]

    found = run(
        lambda t, rows: pa.scan(lambda c, i: (c, picks(t, i)), 0, rows)[1], table, np.int32([1, 0])
    )
    assert plain(found) == plain(nest.stack([picks(table, 1), picks(table, 0)]))


def test_vmap_of_no_rows_keeps_the_shapes(run):
    def row(x):
        grown = pa.while_loop(lambda c: c[0] < 1, lambda c: c + 1, x)
        return grown, pa.cond(x[0] > 0, lambda: x, lambda: -x)

    assert [x.shape for x in host(run(pa.vmap(row), XS[:0]))] == [(0, 2), (0, 2)]


def test_a_trace_refuses_lengths_that_differ(backend):
    schemas = [pa.VariableSchema([name], "float32") for name in (pa.BATCH, pa.TIMESTEPS)]

    def fn(*xs):
        return pa.scan(lambda c, x: (c, x), 0, xs)

    with pytest.raises(Exception, match="length"):
        pa.trace(fn, *schemas, backend=backend)(f32(2), f32(3))
