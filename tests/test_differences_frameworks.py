"""Works out every cell of the tables in docs/differences.md."""

import re

import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, host

import polyarray as pa


def rows():
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs/differences.md").read_text(), re.M):
        head, _, *body = [re.split(r"\s*\|\s*", x)[1:-1] for x in table.splitlines()]
        for row in body:
            yield head[0], row[0].strip("`"), {k: x.strip("`") for k, x in zip(head, row)}


def value(text, **names):
    return eval(text, {"np": np, "pa": pa, "inf": np.inf, "nan": np.nan, **names})


def check(kind, text, at, column, expected):
    xp = pa.get_backend(backend := column.partition(",")[0]).xp
    x = np.asarray(value(at))
    x, i = pa.convert([x.astype(np.float32) if x.dtype.kind == "f" else x, np.int32(5)], backend)

    def fn(x, i):
        return value(text, xp=xp, x=x, i=i)

    run = {
        "Gradient of the sum of": pa.grad(lambda x, i: xp.sum(fn(x, i))),
        "Under `pa.jit`": pa.jit(fn, fuse=True if "fuse" in column else None),
        "Value of": fn,
    }[kind]
    if expected == "An error":
        with pytest.raises((tf.errors.InvalidArgumentError, IndexError, pa.BackendError)):
            run(x, i)
        return
    found, expected = host(run(x, i)), value(expected)
    assert (found.dtype == bool) == isinstance(expected, bool)
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=0.05)


@pytest.mark.parametrize(("kind", "text", "row"), [pytest.param(*x, id=x[1]) for x in rows()])
def test_each_framework_gives_what_the_page_says(kind, text, row):
    at = row.get("At `x`") or "[10.0, 20.0]"
    columns = [x for x in row if x.startswith(("TensorFlow", "JAX", "torch"))]
    assert len(columns) >= 3
    for column in columns:
        check(kind, text, at, column, row[column])
        if row.get("Write"):
            check(kind, row["Write"], at, column, row["Gives"])
