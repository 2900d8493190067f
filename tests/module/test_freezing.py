import numpy as np
import pytest
from hosted import Holder, Net

import polyarray as pa


def test_freezing_copies_nothing_and_any_path_of_a_tie_counts(backend):
    net = Net(backend)
    before = [x.value for x in net.get_global_vars()]
    pa.freeze(net, lambda path: path[:2] == ("layers", 1))
    assert net.get_params() == [net.layers[0].b]
    pa.freeze(net)
    assert net.get_params() == []
    pa.unfreeze(net)
    assert (len(net.get_params()), net.steps.trainable) == (3, False)
    assert all(x.value is old for x, old in zip(net.get_global_vars(), before))


def test_two_variables_with_one_array_are_frozen_apart():
    array = np.ones(1)
    pair = pa.nest.map(lambda _: array, [pa.variable(0.0), pa.variable(0.0)])
    pa.freeze(pair, lambda path: path == (0,))
    assert [x.trainable for x in pair] == [False, True]


@pytest.mark.parametrize(
    ("where", "error", "words"),
    [
        (
            lambda path: path == "scale",
            pa.NestError,
            r"no Variable; .* such as \('layers', 0, 'b'\)",
        ),
        ("layers", pa.NestError, "where is a function of a path, found str"),
        (lambda path: path[2] == "b", IndexError, "out of range"),
    ],
)
def test_a_bad_choice_changes_nothing(where, error, words):
    net = Net("numpy")
    with pytest.raises(error, match=words):
        pa.freeze(net, where)
    assert len(net.get_params()) == 3


def test_it_needs_variables_and_no_transform():
    with pytest.raises(pa.NestError, match="has no Variables"):
        pa.freeze(Holder(w=np.ones(1)))
    with pytest.raises(pa.BackendError, match="must be pure"):
        pa.jit(pa.freeze)(Net("numpy"))
