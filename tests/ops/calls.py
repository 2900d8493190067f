"""Draws calls of each function from a seed, and compares their results with the reference."""

import itertools
import os
import zlib

import ml_dtypes
import numpy as np
from ops import reference
from support import host

import polyarray as pa
from polyarray import nest, ops

# Set OPS_EFFORT to search further.
EFFORT = int(os.environ.get("OPS_EFFORT", 1))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
DRAWS = {}


class Call:
    """Arrays and settings by name. `batched` names the arrays whose first axis is the batch."""

    def __init__(self, name, batched, shared=(), **settings):
        self.name, self.batched, self.settings = name, list(batched), settings
        self.arrays = {**batched, **dict(shared)}

    def __repr__(self):
        return f"{self.name}({nest.map(np.shape, self.arrays)}, {self.settings})"

    def on(self, library, arrays):
        function = getattr(library, self.name)
        if self.name == "einsum":
            return function(self.settings["pattern"], *[arrays[label] for label in self.arrays])
        return function(**arrays, **self.settings)

    def __call__(self, arrays):
        return self.on(ops, arrays)

    def expected(self, arrays):
        return self.on(reference, floats_as("float64", arrays))

    def native(self, backend, dtype="float32"):
        return pa.convert(floats_as(dtype, self.arrays), backend)

    def check(self, found, arrays, dtype="float32"):
        assert_close(found, self.expected(host(arrays)), dtype, self)


def is_float(x):
    return x.dtype.kind == "f" or x.dtype == BFLOAT16


def floats_as(dtype, arrays):
    return nest.map(lambda x: x.astype(dtype) if is_float(x) else x, arrays)


def assert_close(found, expected, dtype="float32", note="", slack=1):
    for x, y in zip(nest.leaves(host(found)), nest.leaves(expected), strict=True):
        assert x.shape == y.shape, note
        assert x.dtype.name == dtype if is_float(y) else x.dtype.kind == y.dtype.kind, note
        tolerance = slack * TOLERANCES[dtype]
        np.testing.assert_allclose(x.astype(float), y, tolerance, tolerance, err_msg=str(note))


class Draw:
    def __init__(self, name, seed, batch):
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        self.name, self.seed, self.batch = name, seed, batch

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def turn(self, *options):
        """Take each option in turn as the seed grows, so that few seeds cover them all."""
        return options[self.seed % len(options)]

    def integers(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def numbers(self, *shape):
        return self.rng.normal(size=shape)

    def rows(self):
        return 3 * self.numbers(self.batch, *self.integers(2, 5, self.turn(2, 1)))

    def logits(self):
        """Some entries are masked, and so is the whole of a row along each axis."""
        x = self.rows()
        if self.turn(True, False, True):
            x[self.rng.random(x.shape) < 0.2] = x[:1] = x[:, 0] = -np.inf
        return x

    def padding(self, most):
        pairs = [tuple(self.integers(0, n, 2)) for n in most]
        return self.pick("valid", "same", "same", min(1, *most), pairs)


def draws(*names):
    return lambda function: DRAWS.update(dict.fromkeys(names, function))


def calls(name, count, batch=2):
    return [DRAWS[name](Draw(name, seed, batch)) for seed in range(count * EFFORT)]


@draws("relu", "sigmoid", "silu", "softplus", "erf")
def _(d):
    return Call(d.name, {"x": d.rows()})


@draws("gelu")
def _(d):
    return Call(d.name, {"x": d.rows()}, approximate=d.turn(True, False))


@draws("softmax", "log_softmax")
def _(d):
    return Call(d.name, {"x": d.logits()}, axis=d.turn(-1, -1, 1, 0))


@draws("logsumexp")
def _(d):
    axis = d.turn(-1, None, (0, -1), 0, 1)
    return Call(d.name, {"x": d.logits()}, axis=axis, keepdims=d.pick(True, False))


@draws("layer_norm")
def _(d):
    x = d.numbers(d.batch, *d.integers(4, 7, d.turn(2, 1)))
    labels = d.turn(["weight", "bias"], [], ["bias"], ["weight"])
    shared = {label: d.numbers(x.shape[-1]) for label in labels}
    return Call(d.name, {"x": x}, shared, eps=d.pick(1e-5, 0.1))


@draws("top_k")
def _(d):
    x = d.rows()
    return Call(d.name, {"x": x}, k=d.turn(2, x.shape[-1], 1, 0))


@draws("einsum")
def _(d):
    pattern = d.turn(
        *("bij,jk->bki", "...i,...i", "bii->bi", "bi,jk,ij->bk", "b...j,...jk->b...k", "bij->b"),
        *("biji,j->bi", "bi,j->jbi", "bI , Ij", "bi,->bi", "bij,kl->b", "b...->b..."),
    )
    sizes = dict(zip("ijklI", d.integers(1, 4, 5)), b=d.batch)
    terms = pattern.replace(" ", "").partition("->")[0].split(",")
    dots = [(d.batch, 1, 3), (2, 1)] if pattern[0] == "." else [(2, 1), (3,)]
    arrays = {}
    for i, term in enumerate(terms):
        shape = [dots[i] if x == "." else [sizes[x]] for x in term.replace("...", ".")]
        arrays[f"x{i}"] = d.numbers(*itertools.chain(*shape))
    return Call(d.name, {"x0": arrays.pop("x0")}, arrays, pattern=pattern)


@draws("one_hot")
def _(d):
    indices = d.rng.integers(-2, 6, (d.batch, 5)).astype(d.turn("int32", "uint8", "int8", "int64"))
    return Call(d.name, {"indices": indices}, n=d.turn(4, 300, 1, 0), dtype="int32")


@draws("pad")
def _(d):
    x = d.rows()
    widths = [tuple(d.integers(0, 2, 2)) for _ in x.shape]
    return Call(d.name, {"x": x}, widths=d.turn(widths, 1, (0, 2), 0), value=d.pick(0, -1.5))


@draws("conv", "conv_transpose")
def _(d):
    rank = d.turn(2, 1, 3, 2)
    window, stride, dilation = (d.integers(1, most, rank) for most in (3, 3, 2))
    groups, inputs = d.turn((1, 3), (2, 2), (1, 2), (3, 1), (1, 1))
    dilation = d.turn(1, dilation, 1, 1, dilation, 1, dilation)
    spans = (np.array(window) - 1) * dilation + 1
    x = d.numbers(d.batch, *(spans + d.integers(0, 3, rank)), groups * inputs)
    kernel = d.numbers(*window, inputs, groups * d.pick(1, 2)) / np.sqrt(np.prod(window))
    settings = {"stride": d.pick(1, 2, stride), "padding": d.padding([3] * rank)}
    if d.name == "conv_transpose":  # Its padding must leave something.
        settings["padding"] = d.padding((spans - 1).tolist())
    return Call(d.name, {"x": x}, {"kernel": kernel}, dilation=dilation, groups=groups, **settings)


@draws("max_pool", "avg_pool")
def _(d):
    rank = d.turn(2, 1, 3, 2)
    window, stride = d.integers(1, 4, rank), d.integers(1, 3, rank)
    padding = d.padding([size - 1 for size in window])
    space = d.integers(1, 6, rank) if padding == "same" else np.add(window, d.integers(0, 3, rank))
    x = d.numbers(d.batch, *space, 2) - 1
    return Call(d.name, {"x": x}, window=window, stride=d.pick(None, 1, stride), padding=padding)


@draws("attention")
def _(d):
    queries, keys, heads, depth = d.integers(2, 4, 4)
    arrays = {
        "q": d.numbers(d.batch, queries, heads, depth),
        "k": d.numbers(d.batch, keys, heads, depth),
        "v": d.numbers(d.batch, keys, heads, d.turn(depth, depth, depth, depth, 5)),
    }
    shape = d.turn((d.batch, 1, 1, keys), None, (queries, keys), (d.batch, heads, queries, keys))
    shared = {}
    if shape:
        mask = (arrays if len(shape) == 4 else shared)["mask"] = d.rng.random(shape) < 0.7
        mask[:1] = False
    if d.turn(False, False, True):
        arrays["q"] = d.numbers(d.batch, queries, 2 * heads, depth)
        arrays |= {"mask": arrays["mask"][:, :1]} if "mask" in arrays else {}
    if d.turn(False, True, False, False):
        shared["bias"] = d.numbers(queries, keys)
    return Call(d.name, arrays, shared, causal=d.turn(True, True, False))


NAMES = sorted(DRAWS)
DIFFERENTIABLE = [name for name in NAMES if name != "one_hot"]
WINDOWS = ("conv", "max_pool", "avg_pool")


class Loss:
    """A fixed weighted sum of a call's finite results, as a function of its floating arrays."""

    def __init__(self, call):
        self.call = call
        self.at = {label: x for label, x in call.arrays.items() if is_float(x)}
        self.at = floats_as("float32", self.at)
        rng = np.random.default_rng(0)
        shape = nest.leaves(call.expected(call.arrays))[0].shape
        self.weights = rng.normal(size=shape).astype("float32")
        self.direction = nest.map(lambda x: rng.normal(size=x.shape).astype("float32"), self.at)

    def __call__(self, floats):
        xp, backend = pa.array_namespace(floats), pa.backend_of(floats)
        y = nest.leaves(self.call(self.call.arrays | floats))[0]
        y = xp.where(xp.isinf(y), xp.zeros_like(y), y)
        return xp.sum(xp.sin(y) * pa.convert(self.weights, backend))

    def along(self, step):
        """Give the reference's loss, this far from `at` in `direction`."""
        moved = nest.map(lambda x, d: x + step * d.astype(float), self.at, self.direction)
        y = nest.leaves(self.call.expected(self.call.arrays | moved))[0]
        return np.sum(np.sin(np.where(np.isinf(y), 0, y)) * self.weights)

    def projected(self, gradient):
        xp, direction = (
            pa.array_namespace(gradient),
            pa.convert(self.direction, pa.backend_of(gradient)),
        )
        return sum(xp.sum(gradient[label] * direction[label]) for label in gradient)

    def check_slope(self, found):
        expected = (self.along(1e-7) - self.along(-1e-7)) / 2e-7
        assert_close(found, np.asarray(expected), note=self.call, slack=20)

    def check_curvature(self, found):
        expected = (self.along(1e-5) - 2 * self.along(0) + self.along(-1e-5)) / 1e-10
        assert_close(found, np.asarray(expected), note=self.call, slack=300)
