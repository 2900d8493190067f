"""A transformed function reads a Module's transient attributes as the plain call does."""

import numpy as np
import pytest
from support import plain

import polyarray as pa

X = np.float32([1])


class Cell(pa.Module):
    h_ = 0.0

    def __init__(self, backend):
        self.w = pa.variable(np.float32([2]), backend=backend)

    def __call__(self, x):
        return (self.w.value * self.h_ * x)[0]


def call(cell, x):
    return cell(x)


@pytest.mark.parametrize("passed", ["bound", "argument", "inside", "closed over"])
def test_jit_sees_each_value(backend, passed):
    cell = Cell(backend)
    compiled = {
        "bound": pa.jit(cell),
        "argument": lambda x, fn=pa.jit(call): fn(cell, x),  # noqa: B008
        "inside": lambda x, fn=pa.jit(lambda t, x: t["a"][0](x)): fn({"a": [cell]}, x),  # noqa: B008
        "closed over": pa.jit(lambda x: cell(x)),
    }[passed]
    assert plain([compiled(X) for _ in range(4)]) == [0] * 4
    for value in (1, 2, np.float32([3]), pa.convert(np.float32([4]), backend)):
        cell.h_ = value
        assert plain([compiled(X) for _ in range(4)]) == [2 * np.ravel(plain(value))[0]] * 4
    del cell.h_
    assert plain(compiled(X)) == 0


def test_an_array_is_an_input_and_what_is_not_read_costs_nothing(framework):
    cell, traced = Cell(framework), []
    compiled = pa.jit(lambda cell: traced.append(1) or cell(1.0))
    for step in range(10):
        cell.h_, cell.steps_ = pa.convert(np.float32([step]), framework), step
        assert plain(compiled(cell)) == 2 * step
    assert traced == [1]


def test_derivatives_and_vmap_see_one(framework):
    cell, x = Cell(framework), pa.convert(X, framework)
    cell.h_ = pa.convert(np.float32([3]), framework)
    custom = pa.custom_gradient(lambda cell, x: (cell(x), lambda c: (None, c * cell.h_)))
    for gradient in (pa.grad(call), pa.jit(pa.grad(call)), pa.grad(pa.remat(call))):
        assert plain(gradient(cell, x).w.value) == [3]
    assert plain(pa.grad(custom, argnums=1)(cell, x)) == [3]
    assert plain(pa.jvp(call, (cell, x), (None, x))) == (6, 6)
    assert plain(pa.vmap(call, (None, 0))(cell, np.float32([[1], [2]]))) == [6, 12]
    assert plain(pa.vmap(call)(cell, np.float32([[1]]))) == [6]


def test_a_gradient_passes_through_one_that_holds_a_variable_or_a_parent(framework):
    parent = Cell(framework)
    parent.child = Cell(framework)
    parent.child.parent_, parent.own_ = parent, [parent.w]

    def loss(parent):
        return (parent.child.parent_.child.parent_.w.value * parent.own_[0].value)[0]

    for gradient in (pa.grad(loss), pa.jit(pa.grad(loss))):
        assert plain(gradient(parent).w.value) == [4]


def test_one_that_would_use_the_old_variables_is_refused(framework):
    cell = Cell(framework)
    cell.act_ = lambda: cell.w.value[0]
    with pytest.raises(pa.BackendError, match=r"Cell\.act_.*make it a method"):
        pa.grad(lambda own: own.act_())(cell)


def test_a_change_to_one_is_refused_and_reaches_nothing(backend):
    cell = Cell(backend)
    cell.log_ = []
    with pytest.raises(pa.BackendError, match=r"changed Cell\.log_"):
        pa.jit(lambda own: own.log_.append(own.w.value))(cell)
    assert cell.log_ == []


def test_what_cannot_carry_one_refuses_a_function_that_reads_it(backend):
    cell = Cell(backend)
    cell.h_ = 3.0
    for refused in (
        lambda: pa.scan(lambda own, _: (own, own(1.0)), cell, length=2),
        lambda: pa.cond(True, call, call, cell, X),
        lambda: pa.bridge(call, backend)(cell, X),
        lambda: pa.trace(lambda own: own.h_, pa.schema_of(cell), backend=backend)(cell),
    ):
        with pytest.raises(pa.BackendError, match=r"Cell\.h_.*close over the Module"):
            refused()
    assert plain(pa.scan(lambda n, _: (n, cell(1.0)), 0, length=2)[1]) == [6, 6]
