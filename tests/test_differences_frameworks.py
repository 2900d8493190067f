"""Works out the rows in docs/differences.md, and runs random programs on every backend."""

import re

import differential
import numpy as np
import pytest
from support import BACKENDS, ROOT, host

import polyarray as pa


def rows():
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs/differences.md").read_text(), re.M):
        head, _, *body = [re.split(r"\s*\|\s*", x)[1:-1] for x in table.splitlines()]
        for row in body if "Gives" in head else ():
            yield pytest.param(head[0], *[cell.strip("`") for cell in row[:3]], id=row[0])


@pytest.mark.parametrize(("kind", "text", "at", "expected"), list(rows()))
def test_each_framework_gives_what_the_page_says(framework, kind, text, at, expected):
    xp = pa.get_backend(framework).xp
    fn = eval(f"lambda x: {text}", {"pa": pa, "xp": xp})
    run = fn if kind == "Value of" else pa.grad(lambda x: xp.sum(fn(x)))
    x = pa.convert(np.float32(eval(at, {"nan": np.nan})), framework)
    assert host(run(x)).tolist() == eval(expected)


@pytest.mark.parametrize("first", range(0, 16, 4))
def test_a_random_program_has_one_answer(first):
    assert sum(differential.check(differential.generate(first + i), BACKENDS) for i in range(4))
