"""The checkpoints and pickles that each release wrote open whole."""

import collections
import pickle
from pathlib import Path

import numpy as np
import pytest
import samples
from support import plain

import polyarray as pa
from polyarray import nest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/others.pickle"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_same(found, expected):
    assert repr(nest.structure(found)) == repr(nest.structure(expected))
    assert nest.structure(found) == nest.structure(expected)
    assert plain(nest.leaves(found)) == plain(nest.leaves(expected))


def test_a_pickle_opens_whole(release, backend):
    found = pickle.loads((release / f"{backend}.pickle").read_bytes())
    expected = samples.pickled(backend)
    assert found["structure"] == expected["structure"]
    assert_same(found, expected)
    assert pa.backend_of(found["net"]).name == backend
    tree = samples.structured(backend)
    assert_same(nest.unflatten(found["structure"], nest.leaves(tree)), tree)
    found["net"].set_param_values([3, 4])
    assert plain(found["net"].act(1)) == [3, 4]


def test_pickled_errors_functions_and_classes_open(release):
    found = pickle.loads((release / "others.pickle").read_bytes())
    assert found["error"].args == samples.others()["error"].args
    assert found["error"].problems == samples.others()["error"].problems
    assert [plain(unravel(np.float32([3, 4]))) for unravel in found["unravels"]] == [
        {"x": [3, 4]},
        {"x": [3, 4], "name": "a"},
    ]
    assert found["members"].items() <= samples.public_members().items()


def test_a_checkpoint_opens_whole(release, backend):
    path, expected = release / "checkpoint.safetensors", samples.saved(backend)
    assert_same(pa.load(path, backend=backend), expected)
    assert_same(pa.load(path, like=expected), expected)


def test_an_older_format_gives_like_its_leaves_only(release):
    like = samples.saved("numpy")
    like["net"].set_param_values([0, 0])
    like["net"].added, like["object"].substeps = collections.deque([1]), 9
    found = pa.load(release / "checkpoint.safetensors", like=like)
    assert (found["net"].added, found["object"].substeps) == (collections.deque([1]), 9)
    assert plain(found["net"].act(1)) == [1, 2]
