"""Episodes of unequal length, and items that lack some parts."""

import collections

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import BACKENDS, f32, host, plain

import polyarray as pa
from polyarray import nest


def episode(length):
    steps = np.arange(1, length + 1)
    obs = np.float32(np.outer(steps, [1, 2]))
    return {"obs": obs, "act": (np.int8(steps), None), "done": steps == length}


def test_padding_agrees_with_numpy(backend):
    @settings(max_examples=12)
    @given(st.lists(st.integers(0, 3), min_size=1, max_size=3), st.sampled_from([None, 4]))
    def law(lengths, length):
        episodes, size = list(map(episode, lengths)), length or max(lengths)

        def pad(*leaves):
            widths = [[(0, size - len(x)), (0, 0)][: x.ndim] for x in leaves if x is not None]
            return np.stack([np.pad(x, w, constant_values=1) for x, w in zip(leaves, widths)])

        expected = nest.map(lambda *xs: None if xs[0] is None else pad(*xs), *episodes)
        for result in (
            nest.stack_padded(pa.convert(episodes, backend), length=length, fill=1),
            nest.stack_padded(iter(episodes), length=length, fill=np.float32(1), backend=backend),
        ):
            arrays = [leaf for leaf in nest.leaves(result) if leaf is not None]
            assert {pa.backend_of(leaf).name for leaf in arrays} == {backend}
            batch, mask = host(result)
            assert mask.tolist() == [[step < n for step in range(size)] for n in lengths]
            for found, wanted in zip(nest.leaves(batch), nest.leaves(expected)):
                np.testing.assert_array_equal(found, wanted, strict=True)

    law()


def test_padding_promotes_and_takes_lists_and_text(backend):
    mixed = [pa.convert(np.int8([1, 2]), backend), np.float16([0.5])]
    batch = host(nest.stack_padded(mixed, length=np.int64(2), fill=-np.inf)[0])
    assert (batch.tolist(), batch.dtype) == ([[1, 2], [0.5, -np.inf]], np.float16)
    episodes = [{"r": [1.0, 2.0], "id": np.array(["007", "b"])}, {"r": [3], "id": np.array(["c"])}]
    assert plain(nest.stack_padded(episodes, backend=backend)[0]) == {
        "r": [[1, 2], [3, 0]],
        "id": [["007", "b"], ["c", ""]],
    }


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ({"a": f32(1, 2), "b": np.int8([1, 1])}, {}, "item 1 has 2 steps at b, but 1 at a"),
        ({"a": f32(3, 2), "b": np.int8([1] * 3)}, {"length": 2}, "item 1 has 3 steps, but length"),
        ({"a": f32(1, 1), "b": np.int8([1])}, {}, r"at a: item 1 has shape \(1, 1\)"),
        ({"a": f32(1), "b": np.int8([1])}, {}, r"at a: item 1 has shape \(1,\)"),
        ({"a": f32(), "b": np.int8([1])}, {}, r"at a: expected item 1 .* found shape \(\)"),
        ({"a": 1.0, "b": np.int8([1])}, {}, "at a: expected item 1 .* found float.*nest.stack"),
        ({"a": None, "b": np.int8([1])}, {}, "at a: item 1 is None, but item 0 is not$"),
        ({"a": f32(1, 2)}, {}, "item 1 lacks 'b', unlike item 0$"),
        ({"a": f32(1, 2), "b": np.int8([1])}, {"fill": np.nan}, "at b: int8 can't hold nan"),
        ({"a": f32(1, 2), "b": np.int8([1])}, {"fill": None}, "at a: float32 can't hold None"),
        ({"a": f32(1, 2), "b": np.int8([1])}, {"length": 2.0}, "length must be an integer"),
    ],
)
def test_a_bad_episode_is_named(backend, second, options, message):
    episodes = pa.convert([{"a": f32(2, 2), "b": np.int8([1, 1])}, second], backend)
    with pytest.raises(pa.PolyarrayError, match=message):
        nest.stack_padded(episodes, **options)


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "at least one"),
        ([{}, {}], "no arrays"),
        ({"a": f32(2)}, "a list of nests"),
        ([[{"a": f32(2)}], [{"a": f32(2)}] * 2], "with nest.stack first"),
    ],
)
def test_padding_needs_episodes_of_arrays(episodes, message):
    with pytest.raises(pa.NestError, match=message):
        nest.stack_padded(episodes)


def test_fill_stands_for_what_some_items_lack(backend):
    items = [
        collections.OrderedDict(z=np.int8(1), h=None, n=None, info=[{}]),
        {"h": (f32(2) + 2, {"c": np.True_}), "n": None, "info": [{"end": {"r": np.float32(3)}}]},
        {"z": None, "h": (None, None), "info": None, "a": np.uint8([4])},
    ]
    stacked = nest.stack(pa.convert(items, backend), fill=1)
    assert repr(plain(stacked)) == repr(
        collections.OrderedDict(
            z=[1, 1, 1],
            h=([[1.0, 1.0], [2.0, 2.0], [1.0, 1.0]], {"c": [True] * 3}),
            n=None,
            info=[{"end": {"r": [1.0, 3.0, 1.0]}}],
            a=[[1], [1], [4]],
        )
    )
    assert [x.dtype for x in nest.leaves(host(stacked)) if x is not None] == list(
        map(np.dtype, ["u1", "f4", "?", "f4", "i1"])
    )
    assert plain(nest.stack([None, pa.convert(f32(2), backend)], 1, fill=5)) == [[5, 0], [5, 0]]


@pytest.mark.parametrize(
    ("value", "fill"),
    [
        (np.uint8(1), -1),
        (np.int32(1), 0.5),
        (np.int32(1), np.inf),
        (1, np.nan),
        (True, 2),
        (np.float16(1), 1e9),
        (1.0, 1j),
        (1.0, "0"),
        ("text", 0),
        (np.int32(1), 2**80),
    ],
    ids=repr,
)
def test_a_fill_that_a_dtype_cannot_hold_is_an_error(backend, value, fill):
    with pytest.raises(pa.ConversionError, match=r"at info.x: \S+ can't hold "):
        nest.stack(pa.convert([{"info": {"x": value}}, {"info": {}}], backend), fill=fill)


def test_the_error_names_fill_where_it_would_help():
    for items in (
        [{"h": None}, {"h": (1,)}],
        [{"h": (1,)}, {"h": None}],
        [1, None],
        [{}, {"x": 1}],
    ):
        with pytest.raises(pa.NestError, match="fill="):
            nest.stack(items)
        nest.stack(items, fill=0)
    with pytest.raises(pa.NestError, match="item 0 has a tuple$"):
        nest.stack([(1,), [1]])


def test_fill_keeps_ties():
    w = pa.variable([1.0])
    stacked = nest.stack([{"a": w, "b": w}, {"a": w, "b": w, "n": 1}], fill=0)
    assert (stacked["a"] is stacked["b"], stacked["n"].tolist()) == (True, [0, 1])


def test_fill_hides_no_other_difference():
    assert nest.stack([{"s": "a"}, {}], fill="none")["s"].tolist() == ["a", "none"]
    for items, message in [
        ([{"x": f32(2)}, {}, {"x": f32(3)}], r"at x: item 2 has shape \(3,\), but item 0"),
        ([{"x": {"y": 1}}, {"x": 1}], "at x: item 1 has a leaf of type int"),
        ([{"x": [1]}, {"x": [1, 2]}], "at x: item 1 has length 2"),
    ]:
        with pytest.raises(pa.NestError, match=message):
            nest.stack(items, fill=0)
    with pytest.raises(pa.NestError, match="pass only one"):
        nest.stack([1], skip_none=True, fill=0)
    with pytest.raises(pa.ConversionError, match="expected one value to fill with"):
        nest.stack([f32(2), None], fill=[0, 0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_environments_steps_stack_through_the_end_of_an_episode(mode):
    env = gymnasium.make_vec("CartPole-v1", 2, "sync", vector_kwargs={"autoreset_mode": mode})
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(env)
    env.reset(seed=0)
    steps = [env.step(np.array([0, step % 2])) for step in range(12)]
    with pytest.raises(pa.NestError, match=r"at \[4\]: item \d+ has .*; pass fill="):
        nest.stack(steps)
    for name in BACKENDS:
        _, _, fell, _, info = host(nest.stack(steps, fill=0, backend=name))
        end = int(np.argmax(fell[:, 0]))
        assert info["_episode"].tolist() == fell.tolist()
        assert info["episode"]["r"][:, 0].tolist() == [(end + 1) * (t == end) for t in range(12)]
        if mode == "SameStep":
            assert info["final_obs"][end, 0] is steps[end][4]["final_obs"][0]
