"""The functions of torch's namespace that take the place of array-api-compat's."""

import numpy as np
import pytest
import torch
from support import host, plain

import polyarray as pa

xp = pa.get_backend("torch").xp
VALUES = np.array([-2, 0, 3, np.nan, -np.inf, -0.0] * 4, np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("call", "values"),
    [
        (lambda xp, x: xp.sign(x), VALUES),
        (lambda xp, x: xp.sign(x), np.array([[3 + 4j, 0, -2]], np.complex64)),
        (lambda xp, x: xp.sign(x), np.array([[-7, 0, 7]], np.int8)),
        (lambda xp, x: xp.moveaxis(x, 0, -1), VALUES),
        (lambda xp, x: xp.moveaxis(x, (0, 1), (1, 0)), VALUES),
        (lambda xp, x: xp.stack(xp.unstack(x, axis=-1)), VALUES),
    ],
)
def test_a_function_gives_what_numpy_does_when_mapped_and_compiled(call, values):
    expected, mapped = np.stack([call(np, x) for x in values]), pa.vmap(lambda x: call(xp, x))
    for fn in (mapped, pa.jit(mapped, fuse=False)):
        found = host(fn(torch.tensor(values)))
        np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)


def test_sign_has_no_gradient():
    assert plain(pa.grad(lambda x: xp.sum(xp.sign(x)))(torch.tensor([-1, 0, np.nan]))) == [0, 0, 0]


def test_a_range_takes_a_size_that_is_left_open():
    def ranges(xp, x):
        n = x.shape[0]
        return xp.arange(n), xp.arange(3, n, 2), xp.arange(n, 2, -1), xp.arange(n, dtype=x.dtype)

    schema = pa.schema_of(np.ones(2, np.float32), [pa.BATCH])
    traced = pa.trace(lambda x: ranges(xp, x), schema, backend="torch")
    for x in (np.ones(size, np.float32) for size in (0, 1, 6)):
        for found, expected in zip(host(traced(x)), ranges(np, x)):
            np.testing.assert_array_equal(found, expected, strict=True)
