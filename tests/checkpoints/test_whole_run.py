"""What was saved is what is loaded, and what can't be saved is refused."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import itertools
import logging
import random
import threading
import types
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from hosted import Holder
from hypothesis import given, settings, strategies as st
from support import f32, host, plain

import polyarray as pa
from polyarray import nest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Cell = collections.namedtuple("Cell", "x y")
Phase = enum.Enum("Phase", "WARM TRAIN")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object
    y: object


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def warm(self):
        return "warm", self

    def train(self):
        return "train", self


class Slotted:
    __slots__ = ("unset", "x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y


class Window(collections.deque):
    pass


class Owner:
    def __del__(self):
        pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def again(path, saved, like):
    pa.save(path, saved)
    return pa.load(path, like=like)


def picture(value):
    """Describe a value by its types and contents, with no help from polyarray's own walks."""
    if isinstance(value, pa.Variable):
        return "Variable", value.name, value.trainable, picture(value.value)
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, dict):
        return type(value), [(repr(key), picture(x)) for key, x in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), getattr(value, "maxlen", None), list(map(picture, value))
    if isinstance(value, Plain | Slotted | Frozen | Holder | types.SimpleNamespace):
        return type(value), picture(value.x), picture(value.y)
    return type(value), repr(value)


def advanced(make, seed):
    stream = make(seed)
    stream.random()
    return stream


SEEDS = st.integers(0, 2**70)
KEYS = st.one_of(
    st.integers(),
    st.text(max_size=3),
    st.sampled_from([None, True, 1.5, Phase.TRAIN, b"a", "marker", "a.b", "__metadata__"]),
    st.builds(Cell, st.integers(), st.booleans()) | st.builds(Frozen, st.integers(), st.none()),
)
LEAVES = st.one_of(
    KEYS,
    st.floats(),
    st.complex_numbers(),
    st.datetimes() | st.dates() | st.timedeltas(),
    st.binary(max_size=3).map(bytearray),
    st.sets(KEYS, max_size=3) | st.frozensets(KEYS, max_size=3),
    st.builds(np.arange, st.integers(0, 4), dtype=st.sampled_from(["f8", "f2", "i1", "u8"])),
    st.builds(np.float32, st.integers(-9, 9)) | st.builds(np.int64, st.integers(-9, 9)),
    st.builds(advanced, st.sampled_from([np.random.default_rng, random.Random]), SEEDS),
)
SEQUENCES = [list, tuple, collections.deque, functools.partial(Window, maxlen=9)]
MAPPINGS = [dict, collections.OrderedDict, functools.partial(collections.defaultdict, list)]
RECORDS = [Cell, Frozen, Plain, Slotted, Holder, types.SimpleNamespace]


@st.composite
def pairs(draw, depth=3):
    """Two values made by one program, which differ in every leaf, key and length."""
    form = draw(st.sampled_from(["leaf", "variable", *["sequence", "mapping", "record"] * depth]))
    if form == "leaf":
        return draw(LEAVES), draw(LEAVES)
    if form == "variable":
        numbers = st.floats(-9, 9, width=32)
        return tuple(pa.variable([draw(numbers)], trainable=draw(st.booleans())) for _ in range(2))
    if form == "record":
        cls, parts = draw(st.sampled_from(RECORDS)), [draw(pairs(depth - 1)) for _ in range(2)]
        return tuple(cls(x=x, y=y) for x, y in zip(*parts))
    items = draw(st.lists(pairs(depth - 1), max_size=3))
    sides = [[pair[side] for pair in items] for side in range(2)]
    if form == "sequence":
        cls = draw(st.sampled_from(SEQUENCES))
        return tuple(cls(side[: draw(st.integers(0, 3))]) for side in sides)
    cls, data = draw(st.sampled_from(MAPPINGS)), st.dictionaries(KEYS, LEAVES, max_size=3)
    if draw(st.booleans()):
        return cls(draw(data)), cls(draw(data))
    return tuple(cls(zip("zam", side)) for side in sides)


@settings(max_examples=200)
@given(pair=pairs())
def test_whatever_is_saved_comes_back_equal_into_any_like(tmp_path_factory, pair):
    path = tmp_path_factory.getbasetemp() / "pair.safetensors"
    saved, like = [Holder(x=value, y=None) for value in pair]
    before = picture(like)
    assert picture(again(path, saved, like)) == picture(saved)
    assert picture(pa.load(path)) == picture(saved)
    assert picture(like) == before


def test_a_modules_numbers_strings_and_lengths_come_from_the_file(path, backend):
    def agent(step, phase):
        grown = {"returns": [0.5] * step, "visits": collections.Counter(range(step))}
        w = pa.variable([1.0 * step], backend=backend)
        return Holder(w=w, step=step, epsilon=1 / (step + 1), phase=phase, big=2**step**3, **grown)

    saved, like = agent(32, "train"), agent(0, "warm")
    saved.best = 3.5  # An attribute that the run made on its way.
    loaded = again(path, saved, like)
    assert plain(vars(loaded)).keys() == vars(saved).keys()
    assert {**vars(loaded), "w": plain(loaded.w.value)} == {**vars(saved), "w": [32]}
    assert (like.step, plain(like.w.value), pa.backend_of(loaded).name) == (0, [0], backend)


def test_a_value_that_the_file_lacks_is_refused_unless_partial(path):
    pa.save(path, Holder(step=5))
    like = Holder(step=0, steps=0, act=abs)
    with pytest.raises(pa.CheckpointError, match=r"1 problem.*\n  steps +missing from the file"):
        pa.load(path, like=like)
    assert vars(pa.load(path, like=like, partial=True)) == {"step": 5, "steps": 0, "act": abs}


def test_weights_must_fit_in_name_and_shape(path):
    pa.save(path, Holder(heads={"a": pa.variable([1.0])}, w=pa.variable([1.0]), b=pa.variable(1.0)))
    like = Holder(heads={"c": pa.variable([1.0])}, w=pa.variable([1.0, 2.0]))
    words = r"(?s)4 problems.* b +in the file.* heads.a .* w +the file has .* heads.c +missing"
    with pytest.raises(pa.CheckpointError, match=words):
        pa.load(path, like=like)


def test_a_new_item_takes_its_code_and_place_from_likes_last(path, backend):
    def league(acts):
        return [
            Holder(w=pa.variable([1.0 * i], backend=backend), act=x) for i, x in enumerate(acts)
        ]

    loaded = again(path, league([abs] * 3), league([abs]))
    assert [(plain(x.w.value), x.act) for x in loaded] == [([i], abs) for i in range(3)]
    assert pa.backend_of(loaded[2]).name == backend
    with pytest.raises(pa.CheckpointError, match=r"at \[1\].act: the function abs is not in"):
        again(path, league([abs, abs, max]), league([abs, max]))


def test_host_state_stays_exact_on_the_host_beside_a_frameworks_weights(path, backend):
    def run(n):
        state, w = np.full(2, 1 + n * 1e-12), pa.variable([1.0], backend=backend)
        return Holder(w=w, env=Plain(state=state), obs=+state, log=[+state] * n, last=n and +state)

    loaded = again(path, run(1), run(0))
    alone = pa.load(path, backend=backend, dtype="float32").env.state
    for found in (loaded.env.state, loaded.obs, loaded.log[0], loaded.last, alone):
        assert picture(found) == picture(run(1).obs)
    assert pa.backend_of(loaded.w).name == backend


def legacy(seed):
    stream = np.random.RandomState(seed)
    stream.normal()  # It keeps the second of a pair for the next call.
    return stream


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        *[
            (
                lambda seed, bits=bits: np.random.Generator(bits(seed)),
                lambda x: x.integers(9, size=9),
            )
            for bits in (np.random.MT19937, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
        ],
        (np.random.default_rng, lambda x: (x.random(dtype="f4"), x.spawn(1)[0].random())),
        (legacy, lambda x: x.normal(size=2)),
        (np.random.PCG64, lambda x: x.random_raw()),
        (np.random.SeedSequence, lambda x: x.spawn(1)[0].generate_state(2)),
        (random.Random, lambda x: x.gauss()),
        (
            lambda seed: gymnasium.spaces.Dict(a=gymnasium.spaces.Box(0, 1), seed=seed),
            lambda x: x.sample(),
        ),
    ],
)
def test_the_next_draw_is_the_same(path, make, draw):
    saved = Holder(stream=make(1))
    draw(saved.stream)
    results = [again(path, saved, Holder(stream=make(2))), pa.load(path), saved]
    assert len({repr([draw(x.stream) for _ in range(3)]) for x in results}) == 1


def test_a_wrapped_environment_goes_on(path):
    def make():
        env, wrappers = gymnasium.make("Pendulum-v1"), gymnasium.wrappers
        return wrappers.NormalizeObservation(wrappers.ClipAction(wrappers.FlattenObservation(env)))

    (env := make()).reset(seed=1)
    env.step([1.0])
    loaded = again(path, env, make())
    assert repr([loaded.step([9.0]), loaded.reset()]) == repr([env.step([9.0]), env.reset()])


@pytest.mark.parametrize("options", [{}, {"partial": True}], ids=str)
def test_what_was_shared_is_shared_and_methods_follow_their_objects(path, options):
    def run(seed):
        rng, rows = np.random.default_rng(seed), np.full(2, seed)
        buffer = Holder(size=seed, rng=rng, rows=rows)
        root = Holder(buffer=buffer, learner=Plain(buffer=buffer, rng=rng, rows=rows), a=rng.random)
        root.learner.root, root.act = root, root.learner.train if seed else root.learner.warm
        return root

    pa.save(path, saved := run(1))
    loaded = pa.load(path, like=run(0), **options)
    assert loaded.learner.root is loaded
    assert loaded.learner.buffer is loaded.buffer
    assert loaded.learner.rows is loaded.buffer.rows
    assert loaded.act() == ("train", loaded.learner)
    assert (loaded.a(), loaded.buffer.rng.random()) == (saved.a(), saved.learner.rng.random())


def test_a_part_that_like_lacks_in_one_place_takes_its_code_from_another(path):
    saved, like = [Holder(best=None, policy=Holder(w=pa.variable(x), act=abs)) for x in (1.0, 0.0)]
    saved.best = saved.latest = saved.policy
    loaded = again(path, saved, like)
    assert loaded.best is loaded.latest is loaded.policy
    assert (loaded.best.w.value, loaded.best.act) == (1, abs)


def test_an_array_that_another_thread_writes_still_gives_a_sound_file(path):
    rows, stop = np.zeros(2**20, np.int32), threading.Event()

    def write():
        while not stop.is_set():
            np.add(rows, 1, out=rows)

    (thread := threading.Thread(target=write)).start()
    try:
        pa.save(path, rows)
    finally:
        stop.set()
        thread.join()
    assert 0 <= pa.load(path).max() <= rows.max()


def test_an_object_that_took_another_class_keeps_it(path):
    loaded = again(path, Holder(phase=Slotted(1, 2)), Holder(phase=Plain(x=0, y=0)))
    assert picture(loaded.phase) == picture(Slotted(1, 2))


def test_frozen_and_statistic_stay_apart_and_no_variable_is_likes(path, backend):
    def model():
        w, mean = [pa.variable([1.0], trainable=x, backend=backend) for x in (True, False)]
        return Holder(w=w, mean=mean, inner=Plain(v=pa.variable([2.0], backend=backend)))

    saved, like = model(), model()
    pa.freeze(saved)
    for loaded in (again(path, saved, like), pa.load(path, backend=backend)):
        assert (loaded.w.trainable, loaded.mean.trainable) == (False, False)
        pa.unfreeze(loaded)
        assert (loaded.w.trainable, loaded.mean.trainable) == (True, False)
    pa.save(path, model(), skip=["inner", "mean"])
    pa.freeze(like)
    loaded = pa.load(path, like=like, partial=True)
    assert not loaded.w.trainable  # As in fine-tuning.
    for variable in (loaded.w, loaded.mean, loaded.inner.v):
        variable.assign([9])
    assert plain([x.value for x in (like.w, like.mean, like.inner.v)]) == [[1], [1], [2]]


def test_a_mapped_module_keeps_its_leaves(path):
    mapped = nest.map(lambda _: "filled", Holder(w=f32(1), v=pa.variable(1.0), name="a"))
    pa.save(path, mapped)
    assert nest.structure(pa.load(path)) == nest.structure(mapped)
    assert nest.leaves(host(pa.load(path))) == ["filled"] * 2


def counter():
    count = 0

    def tick():
        nonlocal count
        count += 1

    return tick


def tally(counts):
    def tick():
        counts[0] += 1

    return tick


def holding(value):
    return lambda: value


@pytest.mark.parametrize(
    "make",
    [
        lambda file: file,
        lambda file: (x for x in "ab"),
        lambda file: iter([1]),
        lambda file: itertools.count(),
        lambda file: threading.Thread(),
        lambda file: Fraction(1, 3),
        lambda file: datetime.time(1),
        lambda file: Owner(),
        lambda file: {Plain()},
        lambda file: functools.partial(np.add, f32(1)),
        lambda file: counter(),
        lambda file: tally([0]),
        lambda file: (lambda seen: lambda x: seen.append(x))([]),
        lambda file: holding(pa.variable(1.0)),
        lambda file: holding([np.random.default_rng(0)]),
        lambda file: holding(Plain(count=0)),
        lambda file: Plain(count=0).train,
        lambda file: random.Random(0).random,
        lambda file: file.write,
    ],
)
def test_state_that_no_file_can_hold_is_refused_unless_skipped(path, make):
    with open(__file__) as file:
        value = make(file)
    for wrap in (Holder, dict, Plain):
        pa.save(path, "old")
        with pytest.raises(pa.CheckpointError, match=r"(?s)at parts\[0\]: .*skip='parts\[0\]'"):
            pa.save(path, wrap(parts=[value, 1]))
        assert pa.load(path) == "old"
    pa.save(path, Holder(part=value, step=1), skip="part")
    assert vars(pa.load(path)) == {"step": 1}
    loaded = pa.load(path, like=Holder(part=value, step=0))
    assert (loaded.part is value, loaded.step) == (True, 1)


def test_code_that_refers_to_what_loading_replaces_is_refused(path):
    returns = []
    with pytest.raises(
        pa.CheckpointError, match=r"at log: .* refers to a list .* make it a method"
    ):
        pa.save(path, Holder(returns=returns, log=holding(returns)))


def test_code_and_settings_come_from_like(path):
    space = gymnasium.spaces.Box(0, 1, (2,))
    double = pa.jit(lambda x: x * 2)
    double(f32(1))
    code = [np.tanh, np.mean, abs, double, functools.partial(max, 1), holding(space), Plain, np]
    code += [np.random.normal, random.random, logging.getLogger("x"), object(), threading.Lock()]
    code += [holding(argparse.Namespace(sizes=[1])), pa.get_backend()]
    code += [(lambda config: lambda x: x * config["scale"])({"scale": 2})]
    loaded = again(path, Holder(code=code, cache_=iter([])), Holder(code=code))
    assert list(map(id, loaded.code)) == list(map(id, code))


@pytest.mark.parametrize(
    "skip",
    ["a.0.b", "a[0].b", ["a.0.b"], {"a.0.b"}, [("a", np.int64(0), "b")], np.str_("a.0.b")],
    ids=repr,
)
def test_a_path_to_skip_may_be_written_in_any_usual_way(path, skip):
    Holder(a=[{"b": 1, "c": 2}]).save(path, skip=skip)
    assert pa.load(path).a == [{"c": 2}]


def test_a_path_to_skip_that_is_not_there_is_refused(path):
    with pytest.raises(pa.CheckpointError, match=r"no such path; .* 'buffer'"):
        pa.save(path, {"buffer": 1}, skip="bufer")
    with pytest.raises(pa.CheckpointError, match="skip takes paths"):
        pa.save(path, {"buffer": 1}, skip=abs)
    pa.save(path, {"a": {"b": 1}}, skip=["a", "a.b"])
    assert pa.load(path) == {}
