"""A user's mypy keeps the types of functions and trees."""

from support import python

PROGRAM = """
from typing import Any, assert_type

import numpy as np

import polyarray as pa
from polyarray import nest


class Net(pa.Module):
    pass


def score(net: Net, scale: float = 1.0) -> dict[str, float]:
    return {"a": scale}


net = Net()
assert_type(pa.jit(score)(net, scale=2.0), dict[str, float])
assert_type(pa.vmap(score)(net), dict[str, float])
pa.jit(score)("no net")  # type: ignore[arg-type]
pa.grad(score)(net, size=2)  # type: ignore[call-arg]
assert_type(pa.convert(net, "jax", dtype="float16"), Net)
assert_type(pa.convert(np.zeros(2), "jax"), Any)
assert_type(pa.stop_gradient(net), Net)
assert_type(nest.map(abs, net), Net)
assert_type(pa.load("net.safetensors", like=net), Net)
assert_type(pa.scan(lambda own, x: (own, "y"), net, length=2), tuple[Net, str])
"""


def test_types_survive_transforms_and_conversions(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\nfollow_imports = silent\n")
    arguments = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path / "cache"]
    assert "Success" in python("-m", "mypy", *arguments, tmp_path / "program.py").stdout
