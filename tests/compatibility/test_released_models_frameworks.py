"""The checkpoints of held models that each release wrote load whole."""

from pathlib import Path

import model_samples
import pytest
from support import plain

import polyarray as pa

FILES = sorted(Path(__file__).parent.glob("*/on_*.safetensors"))


@pytest.mark.filterwarnings("ignore:(?s).*missing from the file, so like keeps its own")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_tensor_reaches_its_place(path):
    make = getattr(model_samples, path.stem)
    (like, found), (saved, expected) = make(0), make(1)
    if path.stem == "on_torch" and path.parent.name != "afb975a":
        for buffer in saved.net.buffers():  # Only that release wrote what isn't persistent.
            buffer.zero_()
    assert plain(found(like)) != plain(expected(saved))
    assert plain(found(pa.load(path, like=like))) == plain(expected(saved))
