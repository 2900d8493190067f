"""Random programs over Modules give the same under transforms as they do plainly."""

import functools
import sys

import numpy as np
from hypothesis import given, settings, strategies as st
from support import host

import polyarray as pa
from polyarray import nest

ROWS = np.float32([[0.5, -1], [1, 0.25], [-0.5, 2]])
SCHEMA = pa.VariableSchema([pa.BATCH, 2], "float32")


class Block(pa.Module):
    def __init__(self, w):
        self.w, self.sign = w, 1

    def __call__(self, x):
        return pa.array_namespace(x).tanh(x * self.w.value) * self.sign


class Spring(pa.Object):
    def __init__(self, stiffness):
        pass


class Net(pa.Module):
    def __init__(self, backend, is_tied, holds_a_model):
        first = pa.variable([1.0, 2.0], backend=backend)
        second = first if is_tied else pa.variable([0.5, -1.0], backend=backend)
        self.blocks, self.spring = [Block(first), Block(second)], Spring(0.5)
        self.held = native_model(backend) if holds_a_model else None

    def __call__(self, x):
        y = self.blocks[1](self.blocks[0](x) + x * self.spring.stiffness)
        return y if self.held is None else y * self.held.weight * self.held.gain


def native_model(backend):
    framework = sys.modules[backend]
    if backend == "torch":
        model = framework.nn.Module()
        model.register_buffer("weight", framework.ones(2))
    elif backend == "tensorflow":
        model = framework.Module()
        model.weight = framework.Variable([1.0, 1.0], trainable=False)
    else:
        return None
    model.gain = 1
    return model


def change(net, backend, what, value):
    block = net.blocks[int(value > 0)]
    if what == "assign":
        block.w.assign([value, 1])
    elif what == "vector":
        net.set_param_values(net.get_param_values() + value)
    elif what == "replace":
        block.w = pa.variable([1, value], backend=backend)
    elif what == "rebuild":
        net.blocks = pa.jit(lambda blocks: nest.map(lambda w: w + value, blocks))(net.blocks)
    elif what == "tie":
        net.blocks[0].w = net.blocks[1].w
    elif what == "static":
        block.sign *= -1
    elif what == "float":
        net.spring.stiffness = value
    elif net.held is not None:
        net.held.gain += 1
        pa.assign(net.held, {"weight": np.float32([value, 2])})


def slope(fn):
    """Each output depends on its own input alone, so the gradient of the sum is their slopes."""
    return pa.grad(lambda x: pa.array_namespace(x).sum(fn(x)))


ROUTES = {
    "itself": lambda net: net,
    "closure": lambda net: lambda x: net(x),
    "partial": lambda net: functools.partial(Net.__call__, net),
    "argument": lambda net: functools.partial(pa.jit(Net.__call__), net),
    "mapped argument": lambda net: lambda x: pa.vmap(Net.__call__, (None, 0))(net, x[None])[0],
}
CHANGES = ["assign", "vector", "replace", "rebuild", "tie", "static", "float", "model"]


def test_a_transformed_program_gives_what_the_plain_one_gives(backend):
    names = ["jit", "vmap"] + ["grad"] * (backend != "numpy")

    @settings(max_examples=25)
    @given(
        st.tuples(st.booleans(), st.booleans()),
        st.sampled_from(list(ROUTES)),
        st.lists(st.sampled_from(names), max_size=2, unique=True),
        st.sampled_from(["jit", "trace"]),
        st.lists(
            st.tuples(st.sampled_from(CHANGES), st.sampled_from([-0.5, 1.5])),
            min_size=1,
            max_size=3,
        ),
    )
    def law(traits, route, inner, outermost, changes):
        net = Net(backend, *traits)
        fn, reference = ROUTES[route](net), slope(net) if "grad" in inner else net
        for name in inner:
            fn = slope(fn) if name == "grad" else getattr(pa, name)(fn)
        fn = pa.jit(fn) if outermost == "jit" else pa.trace(fn, SCHEMA, backend=backend)
        x = pa.convert(ROWS, backend)
        for step in [None, *changes]:
            if step:
                change(net, backend, *step)
            np.testing.assert_allclose(host(fn(x)), host(reference(x)), rtol=1e-4, atol=1e-5)

    law()
