"""What users really pass works, and what can't work gets one error on every backend."""

import numpy as np
import pytest
from support import host, plain

import polyarray as pa
from polyarray import random

INF, NAN = float("inf"), float("nan")

# Each takes a key, and a function that makes an array of the key's backend.
MALFORMED = {
    "at key: expected a uint32[2] array, found int; make one": lambda k, a: random.normal(0),
    "at key: expected a uint32[2] array, found list": lambda k, a: random.split([0, 1]),
    "found Generator": lambda k, a: random.uniform(np.random.default_rng(0)),
    "found Variable; pass its .value": lambda k, a: random.split(pa.variable(np.uint32([0, 1]))),
    "found int32[2]; make one": lambda k, a: random.split(a(np.int32([0, 1]))),
    "found uint32[3, 2]; take one": lambda k, a: random.normal(a(np.zeros((3, 2), np.uint32))),
    "at shape: expected a size of 0 or more, found -1": lambda k, a: random.normal(k, (2, -1)),
    "at shape: expected a size of 0 or more, found float": lambda k, a: random.normal(k, 2.0),
    "at shape: expected a size of 0 or more, found str": lambda k, a: random.normal(k, "3"),
    "at num: expected a size of 0 or more, found bool": lambda k, a: random.split(k, True),
    "at n: expected a size of 0 or more, found list": lambda k, a: random.permutation(k, [3]),
    "fewer than 2**31 values": lambda k, a: random.uniform(k, (2**20, 2**20)),
    "at dtype: expected one of float16": lambda k, a: random.uniform(k, 2, "int32"),
    "at dtype: 0.5 is not a numeric dtype": lambda k, a: random.uniform(k, 2, 0.5, 1.0),
    "at seed: expected integers, found float": lambda k, a: random.key(1.5),
    "at seed: expected integers, found str": lambda k, a: random.key("1"),
    "at seed: expected integers, found NoneType": lambda k, a: random.key(None),
    "at seed: expected one integer": lambda k, a: random.key(k),
    "at seed: expected an integer from -2**31 to 2**64 - 1": lambda k, a: random.key(2**64),
    "at data: expected an integer from 0 to 2**32 - 1": lambda k, a: random.fold_in(k, 2**32),
    "at data: expected integers, found float32": lambda k, a: random.fold_in(k, a(np.float32(1))),
    "at maxval: the range is empty; expected more than minval, 3, found 3": (
        lambda k, a: random.randint(k, (), 3, 3)
    ),
    "at maxval: the range is empty; expected at least minval, 2, found 1.0": (
        lambda k, a: random.uniform(k, minval=2)
    ),
    "at maxval: expected a bound from": lambda k, a: random.randint(k, (), 0, 2**31 + 1),
    "at maxval: expected integers, found float": lambda k, a: random.randint(k, (), 0, 2.5),
    "at maxval: expected a finite float16": lambda k, a: random.uniform(k, (), "float16", 0, 1e5),
    "at minval: expected a finite float32": lambda k, a: random.uniform(k, 2, minval=[0, -INF]),
    "at minval: expected a shape that broadcasts to [], found [2]": (
        lambda k, a: random.uniform(k, minval=a(np.float32([0, 0])))
    ),
    "at p: expected a probability from 0 to 1, found nan": lambda k, a: random.bernoulli(k, NAN),
    "at p: expected a shape that broadcasts": lambda k, a: random.bernoulli(k, [0.5, 0.5], 3),
    "at logits: there is no axis 1": lambda k, a: random.categorical(k, a(np.float32([0])), 1),
    "at logits: expected at least one": lambda k, a: random.categorical(k, a(np.zeros((2, 0)))),
    "at logits: expected real numbers": lambda k, a: random.categorical(k, a(np.ones(2, bool))),
}
BAD_VALUES = {
    "at maxval[1]: the range is empty; expected more than minval, 0, found 0": (
        lambda k, a: random.randint(k, 2, 0, a(np.int32([1, 0])))
    ),
    "at data: expected an integer from 0": lambda k, a: random.fold_in(k, a(np.int32(-1))),
    "from 0 to 1, found 2.0": lambda k, a: random.bernoulli(k, a(np.float32([0, 2]))),
    "at logits[1, :]: expected a choice that can be drawn, found only -inf": (
        lambda k, a: random.categorical(k, a(np.float32([[0, -INF], [-INF, -INF]])))
    ),
    "at logits: expected a choice that can be drawn, found NaN": (
        lambda k, a: random.categorical(k, a(np.float32([0, NAN])))
    ),
}


def message(call, *arguments):
    with pytest.raises(pa.PolyarrayError) as caught:
        call(*arguments)
    assert isinstance(caught.value, ValueError)
    return str(caught.value)


@pytest.mark.parametrize("words", [*MALFORMED, *BAD_VALUES])
def test_bad_input_gets_the_same_error_on_every_backend(backend, words):
    call, key = (MALFORMED | BAD_VALUES)[words], random.key(0, backend=backend)
    found = message(call, key, lambda x: pa.convert(x, backend))
    assert words in found
    assert found == message(call, host(key), np.asarray)
    if words in MALFORMED:
        assert found == message(pa.jit(call, fuse=False), key, lambda x: pa.convert(x, backend))


def test_a_shape_can_be_written_in_any_usual_way(backend):
    key = random.key(np.int8(4), backend=backend)
    own = pa.convert(np.int32([3, 3, 3]), backend)
    shapes = [3, [3], np.int64(3), (np.uint8(3),), np.array([3]), own.shape, own[0], own[:1]]
    for shape in shapes:
        assert plain(random.uniform(key, shape)) == plain(random.uniform(random.key(4), (3,)))


def test_numbers_and_dtypes_can_be_written_in_any_usual_way(backend):
    key = random.key(4, backend=backend)
    for number in [np.uint8(200), np.array(200), pa.convert(np.int32(200), backend)]:
        found = random.key(number), random.fold_in(key, number), random.randint(key, 3, -1, number)
        expected = random.key(200), random.fold_in(key, 200), random.randint(key, 3, -1, 200)
        assert plain(found) == plain(expected)
    for dtype in [np.float32, " Float32", pa.get_backend(backend).xp.float32]:
        assert plain(random.normal(key, 2, dtype)) == plain(random.normal(key, 2))


@pytest.mark.parametrize("shape", [(), (2, 0)])
def test_a_draw_of_one_value_or_none_is_still_an_array(backend, shape):
    key = random.key(0, backend=backend)
    drawn = [
        (random.uniform(key, shape, maxval=2), "float32"),
        (random.normal(key, shape, "float16"), "float16"),
        (random.randint(key, shape, np.int32(0), 2), "int32"),
        (random.bernoulli(key, np.ones(shape)), "bool"),
        (random.categorical(key, np.zeros((*shape, 3))), "int32"),
    ]
    for array, dtype in drawn:
        assert (type(array), host(array).shape, host(array).dtype) == (type(key), shape, dtype)
    assert plain([random.permutation(key, 0), random.split(key, 0)]) == [[], []]


def test_a_numpy_key_defers_to_the_other_arguments_and_a_seed_to_the_default(backend):
    logits = pa.convert(np.float32([0, 1]), backend)
    assert pa.backend_of(random.categorical(random.key(0), logits)).name == backend
    assert pa.backend_of(random.key(pa.convert(np.int32(0), backend))).name == backend
    with pa.use_backend(backend):
        assert pa.backend_of(random.key(0)).name == backend
        assert isinstance(random.normal(np.uint32([0, 0])), np.ndarray)


def test_a_numpy_key_may_be_laid_out_in_any_way():
    key = random.key(2**40 + 9)
    for twin in [key.astype(">u4"), key[::-1].copy()[::-1], np.stack([key, key], 1)[:, 0]]:
        assert plain(random.uniform(twin, 3)) == plain(random.uniform(key, 3))
