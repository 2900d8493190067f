"""For each function that takes arrays: the dtypes the standard allows, and how to draw a call."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from tf_xp.comparing import (
    ALL,
    BOOL,
    COMPLEX,
    FLOAT,
    FLOATING,
    INTEGRAL,
    NUMERIC,
    REAL,
    Call,
)

UNARY = {
    **dict.fromkeys(["acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh"], FLOATING),
    **dict.fromkeys(["exp", "expm1", "log", "log10", "log1p", "log2", "reciprocal"], FLOATING),
    **dict.fromkeys(["sin", "sinh", "sqrt", "tan", "tanh"], FLOATING),
    **dict.fromkeys(["abs", "conj", "isfinite", "isinf", "isnan", "negative", "positive"], NUMERIC),
    **dict.fromkeys(["real", "round", "sign", "square"], NUMERIC),
    **dict.fromkeys(["ceil", "floor", "trunc"], REAL),
    "bitwise_invert": BOOL + INTEGRAL,
    "imag": COMPLEX,
    "logical_not": BOOL,
    "signbit": FLOAT,
}
BINARY = {
    **dict.fromkeys(["add", "multiply", "pow", "subtract"], NUMERIC),
    **dict.fromkeys(["atan2", "copysign", "hypot", "logaddexp", "nextafter"], FLOAT),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], BOOL + INTEGRAL),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], INTEGRAL),
    **dict.fromkeys(["equal", "not_equal"], ALL),
    **dict.fromkeys(["floor_divide", "maximum", "minimum", "remainder"], REAL),
    **dict.fromkeys(["greater", "greater_equal", "less", "less_equal"], REAL),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], BOOL),
    "divide": FLOATING,
}


class Draw:
    """Short names for what the cases draw, around one dtype."""

    def __init__(self, data, dtype):
        self.draw, self.dtype = data.draw, np.dtype(dtype)

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def flag(self):
        return self.draw(st.booleans())

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, min_dims=0, min_side=0, max_dims=3):
        # Sizes are sampled, with the common ones first, so that few arrays are empty.
        sides = st.sampled_from([side for side in (2, 3, 1, 4, 2, 3, 0) if side >= min_side])
        return tuple(self.draw(sides) for _ in range(self.integer(min_dims, max_dims)))

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.pick(n, n, 1) for n in shape[self.pick(0, 0, 1, 2) :])

    def array(self, shape, dtype=None, *, tame=False, **limits):
        """Any values; or, if tame, floats whose sums and products are free of rounding trouble."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "c":
            part = np.finfo(dtype).dtype
            result = np.empty(shape, dtype)
            result.real, result.imag = (self.array(shape, part, tame=tame) for _ in range(2))
            return result
        if dtype.kind == "f" and tame:
            return np.asarray(self.array(shape, "int8", min_value=-12, max_value=12) / 4, dtype)
        if dtype.kind == "f":
            limits["allow_subnormal"] = False
        return self.draw(hnp.arrays(dtype, shape, elements=limits))

    def some(self, min_dims=0, min_side=0, **options):
        return self.array(self.shape(min_dims, min_side), **options)

    def partner(self):
        """A dtype that the standard promotes with this one."""
        family = next(kind for kind in (BOOL, INTEGRAL, FLOATING) if self.dtype.name in kind)
        kind = self.dtype.kind
        others = [x for x in family if np.result_type(x, self.dtype).kind in kind + "i"]
        return self.pick(self.dtype.name, *others)

    def axis(self, ndim):
        return self.integer(-ndim, ndim - 1)

    def order(self, ndim):
        return tuple(i - ndim * self.flag() for i in self.draw(st.permutations(range(ndim))))

    def axes(self, ndim):
        axes = self.order(ndim)[: self.integer(0, ndim)]
        return self.pick(None, axes, *axes)

    def indices(self, shape, size):
        dtype = self.pick("int64", "int32", "int8", "uint8", "uint64")
        return self.array(shape, dtype, min_value=-size * (dtype[0] == "i"), max_value=size - 1)


CASES = {}


def case(dtypes, *names):
    def register(function):
        CASES.update(dict.fromkeys(names, (dtypes, function)))
        return function

    return register


def unary(d, name):
    # The complex kernels' behaviour at extremes is in the tests of special cases.
    exact = name in ("conj", "imag", "real", "isfinite", "isinf", "isnan", "negative", "round")
    x = d.some(tame=d.dtype.kind == "c" and not exact)
    if name == "reciprocal" and d.dtype.kind == "c":
        x[x == 0] = 1
    return Call(x)


def binary(d, name):
    shape, other = d.shape(), d.partner()
    tame = d.dtype.kind == "c" or (name == "floor_divide" and d.dtype.kind == "f")
    counts = d.dtype.kind in "iu" and ("shift" in name or name == "pow")
    x1 = d.array(d.narrowed(shape), tame=tame)
    x2 = d.array(d.narrowed(shape), other, tame=tame, **({"min_value": 0} if counts else {}))
    if "shift" in name:
        x2 %= 70
    # Division by an integer or complex zero is unspecified, and so is a complex zero's power.
    if name in ("floor_divide", "remainder", "divide") and d.dtype.kind != "f":
        x2[x2 == 0] = 1
    if name == "pow" and d.dtype.kind == "c":
        x1[x1 == 0] = 1
    if name == "nextafter":
        x2 = x1[..., ::-1].copy() if x1.ndim else np.asarray(-x1)
    return Call(x1, x2)


CASES.update({name: (dtypes, unary) for name, dtypes in UNARY.items()})
CASES.update({name: (dtypes, binary) for name, dtypes in BINARY.items()})


@case(REAL, "clip")
def _(d, name):
    x = d.some()
    low, high = d.array(d.narrowed(x.shape)), d.array(d.narrowed(x.shape))
    return Call(x, *d.pick((low, np.asarray(np.maximum(low, high))), (None, high), (1, 9), ()))


@case(ALL, "zeros_like", "ones_like", "asarray")
def _(d, name):
    dtype = None if name == "asarray" else d.pick(None, *map(np.dtype, ALL))
    return Call(d.some(), dtype=dtype)


@case(ALL, "full_like")
def _(d, name):
    return Call(d.some(), d.array(()).item())


@case(ALL, "astype")
def _(d, name):
    target = np.dtype(d.pick(*(COMPLEX if d.dtype.kind == "c" else ALL)))
    if d.dtype.kind == "f" and target.kind in "iu":  # Out of range is unspecified.
        return Call(d.some(min_value=0, max_value=127), target)
    return Call(d.some(), target, copy=d.flag())


@case(ALL, "tril", "triu")
def _(d, name):
    return Call(d.some(2), k=d.integer(-4, 4))


@case(NUMERIC, "meshgrid")
def _(d, name):
    return Call(*(d.array(n) for n in d.shape()), indexing=d.pick("xy", "ij"))


@case(ALL, "broadcast_arrays")
def _(d, name):
    shape = d.shape()
    return Call(*(d.array(d.narrowed(shape), d.partner()) for _ in range(d.integer(0, 3))))


@case(ALL, "broadcast_to")
def _(d, name):
    shape = d.shape()
    return Call(d.array(d.narrowed(shape)), shape)


@case(ALL, "concat")
def _(d, name):
    x = d.some(1)
    axis, shape = d.axis(x.ndim), list(x.shape)
    shape[axis] = d.integer(0, 3)
    rest = [d.array(tuple(shape), d.partner())] * d.pick(1, 2, 0)
    return Call([x, *rest], axis=d.pick(axis, None))


@case(ALL, "stack")
def _(d, name):
    x = d.some()
    return Call([x] + [d.array(x.shape, d.partner())] * d.pick(1, 2, 0), axis=d.axis(x.ndim + 1))


@case(ALL, "unstack")
def _(d, name):
    x = d.some(1)
    return Call(x, axis=d.axis(x.ndim))


@case(ALL, "expand_dims")
def _(d, name):
    x = d.some()
    return Call(x, axis=d.axis(x.ndim + 1))


@case(ALL, "squeeze")
def _(d, name):
    x = d.array(d.narrowed(d.shape()))
    axes = tuple(i - x.ndim * d.flag() for i, n in enumerate(x.shape) if n == 1 and d.flag())
    return Call(x, d.pick(axes, *axes))


@case(ALL, "flip")
def _(d, name):
    x = d.some()
    return Call(x, axis=d.axes(x.ndim))


@case(ALL, "permute_dims")
def _(d, name):
    x = d.some()
    return Call(x, d.order(x.ndim))


@case(ALL, "moveaxis")
def _(d, name):
    x = d.some()
    count = d.integer(0, x.ndim)
    source, destination = d.order(x.ndim)[:count], d.order(x.ndim)[:count]
    return Call(x, *source, *destination) if count == 1 else Call(x, source, destination)


@case(ALL, "repeat")
def _(d, name):
    x = d.some()
    axis = d.pick(None, *range(-x.ndim, x.ndim))
    size = d.pick(x.size if axis is None else x.shape[axis], 1)
    counts = d.array(size, d.pick("int64", "uint8"), min_value=0, max_value=3)
    return Call(x, counts if d.flag() else d.pick(2, 1, 0), axis=axis)


@case(ALL, "reshape")
def _(d, name):
    x = d.some()
    return Call(x, d.pick((-1,), x.shape[::-1], (1, x.size)))


@case(ALL, "roll")
def _(d, name):
    x = d.some()
    axis = d.axes(x.ndim) if x.ndim else None
    if isinstance(axis, tuple) and axis and d.flag():
        return Call(x, tuple(d.integer(-5, 5) for _ in axis), axis=axis)
    return Call(x, d.integer(-5, 5), axis=axis)


@case(ALL, "tile")
def _(d, name):
    return Call(d.some(), d.shape())


@case(ALL, "take")
def _(d, name):
    x = d.some(1)
    axis = d.axis(x.ndim)
    size = x.shape[axis]
    return Call(x, d.indices(size and d.pick(3, 1, 0), size or 1), axis=axis)


@case(ALL, "take_along_axis")
def _(d, name):
    full = d.shape(1)
    axis = d.axis(len(full))
    shape, wanted = ([d.pick(n, n, 1) for n in full] for _ in range(2))
    wanted[axis] = shape[axis] and d.pick(3, 1, 0)
    return Call(d.array(tuple(shape)), d.indices(tuple(wanted), shape[axis] or 1), axis=axis)


@case(NUMERIC, "matmul")
def _(d, name):
    *outer, n, k, m = d.shape(3, max_dims=5)
    left = d.pick((*d.narrowed(outer), n, k), (k,))
    right = d.pick((*d.narrowed(outer), k, m), (k,))
    return Call(d.array(left, tame=True), d.array(right, d.partner(), tame=True))


@case(ALL, "matrix_transpose")
def _(d, name):
    return Call(d.some(2))


@case(NUMERIC, "tensordot")
def _(d, name):
    left, shared, right = (d.shape(max_dims=2) for _ in range(3))
    x1, x2 = d.array(left + shared, tame=True), d.array(shared + right, d.partner(), tame=True)
    if d.flag():
        return Call(x1, x2, axes=len(shared))
    count = len(shared)
    return Call(x1, x2.T, axes=(tuple(range(-count, 0)), tuple(range(-1, -count - 1, -1))))


@case(FLOATING, "vecdot")
def _(d, name):
    outer, inner = d.shape(max_dims=2), d.shape(1, max_dims=2)
    x1 = d.array(d.narrowed(outer) + inner, tame=True)
    return Call(x1, d.array(outer + inner, d.partner(), tame=True), axis=-len(inner))


@case(REAL, "argmax", "argmin")
def _(d, name):
    finite = {"allow_nan": False, "allow_infinity": False} if d.dtype.kind == "f" else {}
    x = d.some(min_side=1, **finite)
    return Call(x, axis=d.pick(None, *range(-x.ndim, x.ndim)), keepdims=d.flag())


@case(ALL, "all", "any", "count_nonzero")
def _(d, name):
    x = d.some()
    return Call(x, axis=d.axes(x.ndim), keepdims=d.flag())


@case(ALL, "nonzero")
def _(d, name):
    return Call(d.some(1))


@case(REAL, "searchsorted")
def _(d, name):
    x, side = d.array(d.pick(5, 1, 0)), d.pick("left", "right")
    values = x if d.flag() else d.some(dtype=d.partner())
    if d.flag():
        return Call(x, values, side=side, sorter=np.argsort(x))
    return Call(np.sort(x), values, side=side)


@case(ALL, "where")
def _(d, name):
    shape = d.shape()
    return Call(*(d.array(d.narrowed(shape), dtype) for dtype in ("bool", None, d.partner())))


@case(ALL, "unique_all", "unique_counts", "unique_inverse", "unique_values")
def _(d, name):
    # The order is unspecified. Complex NaNs are left out because NumPy's differs for them.
    return Call(d.some(tame=d.dtype.kind == "c"))


@case(REAL, "sort", "argsort")
def _(d, name):
    x = d.some(1)
    return Call(x, axis=d.axis(x.ndim), descending=d.flag())


@case(NUMERIC, "sum", "prod")
def _(d, name):
    x = d.some(tame=True)
    dtype = d.pick(None, np.result_type(d.partner(), d.dtype))
    return Call(x, axis=d.axes(x.ndim), dtype=dtype, keepdims=d.flag())


@case(NUMERIC, "cumulative_sum", "cumulative_prod")
def _(d, name):
    x = d.some(1, tame=True)
    axis = None if x.ndim == 1 and d.flag() else d.axis(x.ndim)
    return Call(x, axis=axis, dtype=d.pick(None, d.dtype), include_initial=d.flag())


@case(REAL, "max", "min")
def _(d, name):
    x = d.some(min_side=1)
    return Call(x, axis=d.axes(x.ndim), keepdims=d.flag())


@case(FLOATING, "mean")
def _(d, name):
    x = d.some(tame=True)
    return Call(x, axis=d.axes(x.ndim), keepdims=d.flag())


@case(FLOAT, "std", "var")
def _(d, name):
    x = d.some(tame=True)
    return Call(x, axis=d.axes(x.ndim), correction=d.pick(0, 0.5), keepdims=d.flag())


@case(NUMERIC, "diff")
def _(d, name):
    x = d.some(1, tame=True)
    ends = {"prepend": d.pick(None, x), "append": d.pick(None, x)}
    return Call(x, axis=d.axis(x.ndim), n=d.integer(1, 3), **ends)
