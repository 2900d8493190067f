"""Runs one call on both namespaces, from NumPy arguments, and compares the results."""

import operator
import os

import array_api_strict as strict
import numpy as np
import tensorflow as tf
from hypothesis import HealthCheck, settings

from polyarray_tf import xp

BOOL = ["bool"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGRAL = SIGNED + UNSIGNED
FLOAT = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
FLOATING = FLOAT + COMPLEX
REAL = INTEGRAL + FLOAT
NUMERIC = REAL + COMPLEX
ALL = BOOL + NUMERIC
HALF = ["float16", "bfloat16"]

# Set TF_XP_EXAMPLES to search further.
seeded = settings(
    max_examples=int(os.environ.get("TF_XP_EXAMPLES", 5)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


class Call:
    """Arguments in which arrays are ndarrays and dtypes are NumPy's."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def __repr__(self):
        return f"Call(*{self.args!r}, **{self.kwargs!r})"

    def arrays(self):
        leaves = tf.nest.flatten((self.args, self.kwargs))
        return [x for x in leaves if isinstance(x, np.ndarray)]

    def run(self, namespace, name, convert):
        def leaf(x):
            if isinstance(x, np.dtype):
                return getattr(namespace, x.name)
            return convert(x) if isinstance(x, np.ndarray) else x

        args, kwargs = tf.nest.map_structure(leaf, (self.args, self.kwargs))
        return operator.attrgetter(name)(namespace)(*args, **kwargs)

    def run_on(self, name, tensors):
        """Run with `tensors` in the places of `arrays()`."""
        remaining = iter(tensors)
        return self.run(xp, name, lambda _: next(remaining))


def ours(name, call):
    return call.run(xp, name, tf.constant)


def reference(name, call):
    with np.errstate(all="ignore"), strict.ArrayAPIStrictFlags(api_version="2024.12"):
        result = call.run(strict, name, strict.asarray)
        return tf.nest.map_structure(np.from_dlpack, result)


def to_numpy(x):
    # np.asarray fails on a 0-d bfloat16 tensor.
    return np.asarray(x.numpy() if isinstance(x, tf.Tensor) else x)


def assert_close(found, expected, *, rtol=None, atol=None, note=""):
    """Tensors match in count, dtype, shape and value. Complex error is relative to the modulus."""
    assert isinstance(found, tuple | list) == isinstance(expected, tuple | list), note
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None), note
    for x, y in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert isinstance(x, tf.Tensor), note
        x, y = to_numpy(x), to_numpy(y)
        assert (x.dtype, x.shape) == (y.dtype, y.shape), note
        if x.dtype.kind in "biu":
            assert np.array_equal(x, y), f"{note}\n{x!r} != {y!r}"
            continue
        info = xp.finfo(tf.as_dtype(x.dtype))
        relative = 16 * info.eps if rtol is None else rtol
        # TensorFlow flushes subnormal results to zero.
        absolute = info.smallest_normal if atol is None else atol
        wide = np.complex128 if x.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            close = np.isclose(x.astype(wide), y.astype(wide), relative, absolute, equal_nan=True)
        assert close.all(), f"{note}\n{x!r} != {y!r}"


def assert_identical(found, expected, note=""):
    """As `assert_close`, with no tolerance, and zeros must have the same sign."""
    assert_close(found, expected, rtol=0, atol=0, note=note)
    assert_same_zeros(np.asarray(found), np.asarray(expected), note)


def assert_same_zeros(x, y, note=""):
    if y.dtype.kind in "fc":
        for a, b in ((x.real, y.real), (x.imag, y.imag)):
            assert np.array_equal(np.signbit(a[b == 0]), np.signbit(b[b == 0])), f"{note}\n{x} {y}"
