"""Python can't read a value whose gradient that would cut, and may read any other."""

import gc
import math
import weakref
from importlib import metadata

import numpy as np
import pytest
import tensorflow as tf
from numpy import asarray
from support import FRAMEWORKS, plain

import polyarray as pa

pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")  # Of torch.

CUTTING = {
    "float": lambda y: float(y[0]),
    "math": lambda y: math.sin(y[0]),
    "asarray": lambda y: np.asarray(y).sum(),
    "imported": lambda y: asarray(y).sum(),
    "array": lambda y: np.array(y[0]),
    "ufunc": lambda y: np.sin(y).sum(),
    "submodule": lambda y: np.linalg.norm(y),
}
DERIVATIVES = {
    "grad": pa.grad,
    "vjp": lambda fn: lambda x: pa.vjp(fn, x),
    "second": lambda fn: pa.grad(lambda x: pa.grad(fn)(x)[0]),
}


@pytest.fixture(params=FRAMEWORKS + ["mlx"] * len(list(metadata.distributions(name="mlx"))[:1]))
def x(request):
    return pa.convert(np.float32([1, 2]), request.param)


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("read", CUTTING.values(), ids=CUTTING)
def test_a_read_that_would_cut_the_gradient_is_refused(x, derivative, read):
    for made in (lambda x: x, lambda x: x * 2, pa.jit(lambda x: x + 1, fuse=False)):
        with pytest.raises(pa.BackendError, match="has_aux=True"):
            derivative(lambda x, made=made: x[0] * read(made(x)))(x)
    assert (type(np), type(asarray)) == (type(math), type(math.sin))


@pytest.mark.parametrize("read", CUTTING.values(), ids=CUTTING)
def test_a_constant_may_be_read(x, read):
    expected = [pytest.approx(float(read(np.float32([1, 2])))), 0]
    assert plain(pa.grad(lambda own: own[0] * float(read(pa.stop_gradient(own))))(x)) == expected
    assert plain(pa.grad(lambda own, y: own[0] * float(read(y)))(x, x)) == expected


def test_a_truth_an_integer_a_shape_and_a_text_may_be_read(x):
    def loss(x):
        assert f"{x} {x!r}"
        assert x[0]
        assert np.ndim(x) == 1
        return x[0] * int(x[1])

    assert plain(pa.grad(loss)(x)) == [2, 0]


def test_a_jit_inside_a_gradient_keeps_its_trace():
    traced = []
    inner = pa.jit(lambda x: traced.append(1) or x * float(np.sqrt(4.0)))
    assert plain([pa.grad(inner)(tf.ones(())) for _ in range(3)]) == [2] * 3
    assert traced == [1]


@pytest.mark.parametrize("framework", ["tensorflow", "torch"])
def test_numpy_of_a_tensor_is_refused_until_its_gradient_is_taken(framework):
    one = pa.convert(np.float32(1), framework)
    with pytest.raises(pa.BackendError, match="has_aux=True"):
        pa.grad(lambda x: x * float((x * 2).numpy()))(one)
    assert pa.grad(lambda x: (x * x, x * 2), has_aux=True)(one)[1].numpy() == 2


def test_tensorflow_may_check_the_values_that_it_differentiates():
    def loss(x):
        tf.debugging.assert_positive(x)
        return tf.function(lambda: x * x)() * tf.cast(tf.get_static_value(x) > 0, x.dtype)

    assert plain(pa.grad(loss)(tf.constant(3.0))) == 6


def test_a_derivative_lets_go_of_its_function_without_a_collection(x):
    def gradient(held):
        return pa.grad(lambda x: (x * held.value)[0] * np.pi)(x)

    name = pa.backend_of(x).name
    gradient(pa.variable(x, backend=name))  # A first call imports, which leaves cycles.
    held = pa.variable(x, backend=name)
    gc.disable()
    try:
        gradient(held)
        alive = weakref.ref(held)
        del held
        assert alive() is None
    finally:
        gc.enable()


def test_a_read_is_found_in_a_module_and_in_a_function_that_is_swapped(x):
    class Reader(pa.Module):
        def __call__(self, x):
            return self.read(x) * x[0]

    reader, data = Reader(), list(range(2_000_000))
    gradient = pa.grad(lambda x, reader: reader(x) + data[0])
    reader.read = lambda _: 2
    assert plain(gradient(x, reader)) == [2, 0]
    reader.read = CUTTING["ufunc"]
    with pytest.raises(pa.BackendError, match="has_aux=True"):
        gradient(x, reader)
