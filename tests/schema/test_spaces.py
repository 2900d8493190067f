"""polyarray.spaces agrees with Gymnasium's own flatten and contains."""

import collections

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st
from support import f32, host, plain

import polyarray as pa
from polyarray import nest
from polyarray.spaces import cast, flatten, unflatten

SHAPES = st.sampled_from([(), (1,), (3,), (2, 3)])
INTEGERS = st.sampled_from(["int8", "int32", "int64"])


@st.composite
def multi_discrete(draw):
    shape = draw(SHAPES.filter(len))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    counts, starts = rng.integers(1, 5, shape), rng.integers(-3, 3, shape)
    return spaces.MultiDiscrete(counts, draw(INTEGERS), start=starts)


SPACES = st.recursive(
    st.one_of(
        st.builds(spaces.Box, st.just(-2), st.just(3), SHAPES, st.just("float32") | INTEGERS),
        st.builds(spaces.Box, st.just(0), st.just(1), SHAPES, st.sampled_from(["uint8", "bool"])),
        st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
        st.builds(spaces.MultiBinary, st.sampled_from([1, 4, [2, 3]])),
        multi_discrete(),
    ),
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("bca"), parts, min_size=1).map(spaces.Dict),
        # Given pairs, a Dict keeps their order.
        st.dictionaries(st.sampled_from("bca"), parts, min_size=1).map(
            lambda entries: spaces.Dict(list(entries.items()))
        ),
    ),
    max_leaves=5,
)
MIXED = spaces.Dict(
    [
        ("view", spaces.Box(0, 255, (2, 2), np.uint8)),
        ("pair", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2,))])),
        ("dials", spaces.MultiDiscrete([2, 4], start=[1, 0])),
    ]
)


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def theirs(space, items):
    return np.stack([spaces.flatten(space, item) for item in items]).astype(np.float32)


def assert_round_trips(space, backend):
    items = samples(space, 6)
    batch = nest.map(lambda x: x.reshape(2, 3, *x.shape[1:]), nest.stack(items))
    vectors = flatten(space, pa.convert(batch, backend))
    np.testing.assert_array_equal(
        host(vectors), theirs(space, items).reshape(2, 3, -1), strict=True
    )
    rebuilt = unflatten(space, vectors)
    assert plain(rebuilt) == plain(batch)
    pa.from_space(space).batched(2, 3).validate(rebuilt)
    assert {pa.backend_of(x).name for x in [vectors, *nest.leaves(rebuilt)]} == {backend}
    item = cast(space, unflatten(space, vectors[0, 0]))
    assert space.contains(item)
    assert (plain(item), pa.schema_of(item)) == (plain(items[0]), pa.schema_of(items[0]))


@given(SPACES)
def test_any_space_is_flattened_as_gymnasium_does_and_comes_back(space):
    assert_round_trips(space, "numpy")
    (item,) = samples(space, 1)
    assert flatten(space, item).tolist() == theirs(space, [item])[0].tolist()


@settings(max_examples=10)
@given(SPACES)
def test_so_it_is_on_every_framework(framework, space):
    # JAX compiles each operation for each new shape, so it keeps to one space.
    assert_round_trips(MIXED if framework == "jax" else space, framework)


@given(SPACES, st.integers(0, 99))
def test_a_cast_sample_of_the_schema_is_in_the_space(space, seed):
    assert space.contains(cast(space, pa.from_space(space).sample(seed)))


@given(multi_discrete(), st.integers(0, 99))
def test_a_discrete_value_is_refused_exactly_when_the_space_lacks_it(space, seed):
    value = samples(space, 1)[0] + (np.random.default_rng(seed).random(space.shape) < 0.3)
    for call in (flatten, cast):
        if space.contains(value):
            call(space, value)
        else:
            with pytest.raises(pa.SchemaError, match="expected an integer from"):
                call(space, value)


def test_flattening_works_under_every_transform(backend):
    def there_and_back(value):
        vector = flatten(MIXED, value)
        return vector, unflatten(MIXED, vector)

    schema = pa.from_space(MIXED).batched(pa.BATCH)
    traced = pa.trace(there_and_back, schema, backend=backend)
    for call in [pa.jit(there_and_back, fuse=False), pa.vmap(there_and_back), traced]:
        items = samples(MIXED, 3)
        found = call(nest.stack(items, backend=backend))
        assert plain(found) == plain((theirs(MIXED, items), nest.stack(items)))


def test_gradients_pass_through_the_boxes(framework):
    def loss(vector):
        return pa.array_namespace(vector).sum(flatten(MIXED, unflatten(MIXED, vector)) * 3)

    vector = pa.convert(theirs(MIXED, samples(MIXED, 1))[0], framework)
    assert plain(pa.grad(loss)(vector)) == [0] * 7 + [3] * 2 + [0] * 6


def test_a_traced_value_outside_its_space_lights_no_column(framework):
    compiled = pa.jit(lambda x: flatten(spaces.MultiDiscrete([2, 2]), x), fuse=False)
    found = compiled(pa.convert(np.int32([[2, 0], [1, -1]]), framework))
    assert plain(found) == [[0, 0, 1, 0], [0, 1, 0, 0]]


def test_numbers_lists_and_variables_join_the_arrays_beside_them(backend):
    dials = pa.variable(np.int32([2, 0]), backend=backend)
    value = {"dials": dials, "pair": [True, [0.5, 1]], "view": np.eye(2), "name": "ignored"}
    found = flatten(MIXED, value)
    assert plain(found) == [1, 0, 0, 1, 0, 0, 1, 0.5, 1, 0, 1, 1, 0, 0, 0]
    assert pa.backend_of(found).name == backend
    with pa.use_backend(backend):
        made = [flatten(spaces.Discrete(2), 1), unflatten(spaces.Discrete(2), [0, 1])]
    assert ([pa.backend_of(x).name for x in made], plain(made)) == ([backend] * 2, [[0, 1], 1])


def test_an_empty_batch_and_an_empty_space_give_empty_arrays(backend):
    vectors = flatten(MIXED, pa.from_space(MIXED).batched(0).zeros(backend=backend))
    assert tuple(vectors.shape) == (0, 15)
    pa.from_space(MIXED).batched(0).validate(unflatten(MIXED, vectors))
    assert (plain(flatten(spaces.Dict(), {})), unflatten(spaces.Dict(), f32(0))) == ([], {})


def test_scores_unflatten_to_the_best_choice_and_the_nearest_integer(backend):
    space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(0, 9, (2,), np.int32)])
    scores = pa.convert(np.float32([-2, -1, 4, 5, 5, 2.9, 3.2]), backend)
    assert plain(unflatten(space, scores)) == ([1, 1], [3, 3])


def test_no_result_shares_memory_with_its_argument():
    space, x = spaces.Box(0, 1, (2,)), f32(2)
    assert not any(np.shares_memory(call(space, x), x) for call in (flatten, unflatten, cast))


def test_a_narrow_float_on_a_bound_is_cast_into_the_space(backend):
    space = spaces.Box(-0.1, 0.1, (3,), np.float64)
    action = cast(space, pa.convert(np.float32([0.1, -0.1, 0]), backend))
    assert space.contains(action)
    assert cast(space, np.float32([7, 0, 0]))[0] == 7


def test_cast_leaves_text_as_it_is():
    space = spaces.Dict(say=spaces.Text(3), move=spaces.Discrete(2))
    assert cast(space, {"say": "007", "move": True}) == {"say": "007", "move": 1}
    with pytest.raises(pa.SchemaError, match="at say: expected a value of this Text space"):
        cast(space, {"say": "too long", "move": 0})


def test_a_nest_of_spaces_keeps_its_containers():
    Pair = collections.namedtuple("Pair", "second first")
    space = {"b": Pair(spaces.Discrete(2), spaces.Box(0, 9, ())), "a": [spaces.Discrete(3)]}
    value = {"b": Pair(1, 7.0), "a": [0]}
    assert plain(flatten(space, value)) == [1, 0, 0, 0, 1, 7]
    for found in [unflatten(space, flatten(space, value)), cast(space, value)]:
        assert (plain(found), list(found), type(found["b"])) == (value, ["b", "a"], Pair)
    assert pa.from_space({"a": space["a"], "h": None}).tree == {
        "a": [pa.from_space(spaces.Discrete(3))],
        "h": None,
    }


GRID = spaces.Dict(cell=spaces.Discrete(4), pos=spaces.Box(0, 1, (2,)))
BYTES = spaces.Box(0, 255, (1,), np.uint8)
BAD = {
    "at cell, item 1: expected an integer from 0 to 3, found 4": (
        flatten,
        GRID,
        {"cell": np.int32([0, 4]), "pos": f32(2, 2)},
    ),
    "at [1], item [0, 1]: expected an integer from 0 to 2, found -1": (
        flatten,
        spaces.MultiDiscrete([2, 3]),
        np.int32([[[0, 0], [1, -1]]]),
    ),
    "at cell: expected an integer from 0 to 3, found 9": (
        cast,
        GRID,
        {"cell": np.int32(9), "pos": f32(2)},
    ),
    "at [0]: expected an integer from 0 to 1, found 2": (cast, spaces.MultiBinary(1), np.int8([2])),
    "at cell: expected integers, found float32": (flatten, GRID, {"cell": f32(), "pos": f32(2)}),
    "at pos: expected float32[..., 2], found float32[2, 3]": (
        flatten,
        GRID,
        {"cell": 0, "pos": f32(2, 3)},
    ),
    "at pos: expected float32[2], found float32[1, 2]": (cast, GRID, {"cell": 0, "pos": f32(1, 2)}),
    "at pos: the batch axes are [3] here, but [] at cell": (
        flatten,
        GRID,
        {"cell": 0, "pos": f32(3, 2)},
    ),
    "at pos: missing; the value has ['cell']": (flatten, GRID, {"cell": 0}),
    "at extra: not in the space": (cast, GRID, {"cell": 0, "pos": f32(2), "extra": 1}),
    "at <root>: expected a dict with the keys ['cell', 'pos'], found tuple": (flatten, GRID, (0,)),
    "expected a tuple of 2 parts, found 1": (cast, MIXED["pair"], (0,)),
    "at cell: expected real numbers, found str": (flatten, GRID, {"cell": "1", "pos": f32(2)}),
    "at cell: expected real numbers, found NoneType": (cast, GRID, {"cell": None, "pos": f32(2)}),
    "the value 256 doesn't fit in uint8": (cast, BYTES, np.int32([256])),
    "would drop the fraction": (cast, BYTES, f32(1)),
    "item 1: the value -1.0 doesn't fit in uint8": (unflatten, BYTES, np.float32([[0], [-1]])),
    "at vector: expected a last axis of 6, found float32[2, 5]": (unflatten, GRID, f32(2, 5)),
    "at cell, item 0: expected a one-hot, found only zeros": (unflatten, GRID, f32(1, 6)),
    "expected a one-hot, found NaN": (unflatten, GRID, f32(6) * np.nan),
    "at t: expected a Gymnasium Box": (flatten, spaces.Dict(t=spaces.Text(3)), {"t": "a"}),
    "or a nest of those, found int": (cast, 3, spaces.Discrete(4)),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_gets_the_same_error_on_every_backend(backend, words):
    call, space, value = BAD[words]
    with pytest.raises(pa.SchemaError) as caught:
        call(space, pa.convert(value, backend))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, np.inf, (3,), np.int64),
        spaces.Box(-np.inf, np.inf, (3,), np.int64),
        spaces.Box(7, 2**64 - 1, (3,), np.uint64),
        spaces.Discrete(2**40, start=-(2**39)),
        spaces.Box(-1e300, 1e300, (3,), np.float64),
    ],
    ids=str,
)
def test_a_space_wider_than_32_bits_gives_one_sample_on_every_backend(backend, space):
    schema = pa.from_space(space)
    sample = cast(space, schema.sample(0, backend=backend))
    assert space.contains(sample)
    assert plain(sample) == plain(schema.sample(0))


def test_a_range_wholly_beyond_32_bits_is_still_sampled():
    schema = pa.VariableSchema([99], "int64", minimum=2**40, maximum=2**40 + 1)
    assert set(schema.sample(0).tolist()) == {2**40, 2**40 + 1}


def test_a_wrong_dtype_names_cast_only_where_that_would_work():
    schema = pa.from_space(spaces.Discrete(3))
    with pytest.raises(pa.SchemaError, match=r"found int32\[\] \(schema.cast converts it\)"):
        schema.validate(np.int32(1))
    assert schema.matches(schema.cast(np.int32(1)))
    with pytest.raises(pa.SchemaError, match=r"found float32\[\]$"):
        schema.validate(np.float32(1))


def test_the_way_to_leave_out_a_text_entry_works_as_the_error_gives_it():
    space = spaces.Dict(mission=spaces.Text(9), direction=spaces.Discrete(2))
    with pytest.raises(pa.SchemaError, match="at mission: .* Text; leave it out") as caught:
        pa.from_space(space)
    rest = eval(str(caught.value).partition("as in ")[2], {"space": space})
    observation = {"mission": "go", "direction": 1}
    pa.from_space(rest).validate(observation, allow_extra_fields=True)
    assert plain(flatten(rest, observation)) == [0, 1]
