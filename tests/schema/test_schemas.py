import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, strategies as st
from support import f32, host, plain

import polyarray as pa
from polyarray import BATCH, NestSchema, VariableSchema as Array, nest, testing

STEP = NestSchema({"obs": Array([BATCH, 2], "float32"), "act": (Array([], "int8"), None)})


@given(testing.schemas())
def test_schemas_are_values(schema):
    for twin in (pickle.loads(pickle.dumps(schema)), copy.deepcopy(schema), schema.batched()):
        assert (twin, hash(twin), repr(twin)) == (schema, hash(schema), repr(schema))
    with pytest.raises(AttributeError):
        schema.shape = ()


def test_a_schema_keeps_no_hold_on_what_it_was_made_from():
    bound, tree = np.array([1.0, 2.0]), {"a": Array([], bool)}
    bounded, nested = Array([2], float, maximum=bound), NestSchema(tree)
    bound[:] = 0
    tree.clear()
    nested.tree.clear()
    assert (bounded.maximum.tolist(), list(nested)) == ([1, 2], ["a"])
    assert not bounded.maximum.flags.writeable
    assert bounded == pickle.loads(pickle.dumps(bounded)) != Array([2], float)
    with pytest.raises(TypeError):
        pa.Schema()


def test_dimensions_are_read_in_any_form():
    assert Array(np.array([2, 3]), int) == Array((np.uint8(2), 3), "INT64")
    assert (Array(3, bool).shape, Array(BATCH, bool).shape) == ((3,), (BATCH,))
    schema = Array([BATCH, "n", None], float)
    assert schema.substitute(batch=0, n=None, timesteps=5).shape == (0, "n", None)
    assert schema.batched(np.int64(7), "t").shape == (7, "t", BATCH, "n", None)
    assert schema.match_shape(np.array([1, 2, 3]), n=2)
    assert not schema.match_shape((1, 2, 3), n=np.int8(3))
    assert not schema.match_shape((1, 2))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Array([-1], float), "can't be negative"),
        (lambda: Array([True], float), "must be an integer"),
        (lambda: Array([2.0], float), "must be an integer"),
        (lambda: Array(None, float), "a sequence of dimensions"),
        (lambda: Array(["two words"], float), "identifier"),
        (lambda: Array(["device"], float), "keyword"),
        (lambda: Array([], "flaot32"), "not a numeric dtype"),
        (lambda: Array([], None), "not a numeric dtype"),
        (lambda: Array([2], float, minimum=[0, 2], maximum=1), "is above the maximum"),
        (lambda: Array([2], float, minimum=[0, 1, 2]), "doesn't broadcast"),
        (lambda: Array([], float, minimum=np.nan), "real numbers"),
        (lambda: Array([], "uint8", maximum=300), "out of range"),
        (lambda: Array([], "uint8", maximum=1.5), "whole numbers"),
        (lambda: NestSchema({"a": [f32(1)]}), r"at a\[0\]: expected a schema"),
        (lambda: STEP.validate(STEP.np_zeros(batch=1), bacth=1), "did you mean 'batch'"),
        (lambda: STEP.matches({}, n=1), "no dimension 'n'"),
        (lambda: STEP.zeros(batch=-1), "can't be negative"),
        (lambda: STEP.substitute(batch=True), "must be an integer"),
        (lambda: STEP.variable(), "at obs: dimension 'batch' is open; pass batch="),
        (lambda: Array([None], float).np_zeros(), "dimension 0 is open"),
        (lambda: STEP.sample(None, batch=1), "NumPy generator"),
        (lambda: STEP.variable(batch=1, initializer=np.zeros(2)), "initializer has shape"),
        (lambda: pa.schema_of({"id": "a"}), "at id: "),
        (lambda: pa.schema_of([f32(2), f32(3)], outer=[BATCH]), "batch is 3 here"),
        (lambda: pa.from_space(spaces.Dict(t=spaces.Text(3))), "at t: .* found Text"),
    ],
)
def test_bad_input_is_a_clear_error(make, words):
    with pytest.raises(pa.SchemaError, match=words):
        make()


def test_a_nested_schema_is_indexed_and_shown_as_a_tree():
    schema = NestSchema({"step": STEP, "done": Array([], int, minimum=0, maximum=1)})
    assert (schema["step"], schema["step"]["act"][0]) == (STEP, Array([], "int8"))
    assert repr(schema).splitlines() == [
        "NestSchema(",
        "  step:",
        "    obs: float32[batch, 2]",
        "    act: tuple",
        "      [0]: int8[]",
        "      [1]: None",
        "  done: int64[], minimum=0, maximum=1",
        ")",
    ]
    with pytest.raises(KeyError, match="it has"):
        schema["stpe"]


def test_cast_gives_the_schemas_dtypes_in_the_values_containers(backend):
    value = {"act": (3, None), "obs": np.array([[0.5, 1]])}
    for result in (STEP.cast(value, backend=backend), STEP.cast(pa.convert(value, backend))):
        assert STEP.validate(result) == {"batch": 1}
        assert pa.backend_of(result["act"][0]).name == backend
        assert repr(plain(result)) == repr(plain(value))


@pytest.mark.parametrize(
    "act", [1.0, 128, np.array(-129), 2**70, np.zeros(1, np.int8), "1"], ids=repr
)
def test_cast_refuses_to_lose_a_value(backend, act):
    value = {"obs": np.array([[1e300, 0]]), "act": (pa.convert(act, backend), None)}
    with pytest.raises(pa.SchemaError) as caught:
        STEP.cast(value, backend=backend)
    assert {problem.path for problem in caught.value.problems} == {("obs",), ("act", 0)}


@given(
    testing.dtypes().filter(lambda dtype: dtype.kind != "c"),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_samples_keep_within_bounds(dtype, has_low, has_high, seed):
    schema = Array(
        [20, 2], dtype, minimum=[0, 1] if has_low else None, maximum=1 if has_high else None
    )
    sample = schema.sample(np.random.default_rng(seed))
    assert schema.validate(sample, check_bounds=True) == {}
    assert np.isfinite(sample).all()


def test_samples_vary_between_the_widest_bounds():
    widest = np.finfo(np.float64).max
    sample = Array([50], float, minimum=-widest, maximum=widest).sample(0)
    assert (len(set(sample)), np.isfinite(sample).all()) == (50, True)


def test_variables_take_names_and_initializers(backend):
    made = STEP.variable(name="net", initializer=np.ones, batch=1, backend=backend)
    assert (made["obs"].name, made["obs"].trainable, made["act"][0].trainable) == (
        "net/obs",
        True,
        False,
    )
    assert nest.leaves(plain(made), is_leaf=lambda x: isinstance(x, list)) == [1, None, [[1, 1]]]
    assert plain(STEP["obs"].variable(initializer=7, batch=1, backend=backend).value) == [[7, 7]]
    given = {"obs": f32(1, 2) + 2, "act": (3, None)}
    assert host(STEP.variable(initializer=given, batch=1, backend=backend))["act"][0].value == 3


def test_the_schema_of_an_example_fits_it_and_its_stack(backend):
    shared = pa.variable(f32(2), backend=backend)
    example = {"a": shared, "b": shared, "reward": 1.0, "done": False, "h": None}
    schema = pa.schema_of(example)
    assert schema["b"] == pa.schema_of(shared) == Array([2], "float32")
    batch = nest.stack([example] * 3)
    assert schema.batched(BATCH).validate(batch) == {"batch": 3}
    assert pa.schema_of(batch, outer=(BATCH,))["a"].shape == (BATCH, 2)


def test_a_numpy_placeholder_is_the_schema():
    assert STEP.placeholder(backend="numpy") is STEP
    assert STEP.placeholder(backend="numpy", batch=2) == STEP.substitute(batch=2)


def timed_cartpole():
    return gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False)


@pytest.mark.parametrize(
    "make",
    [
        *[
            lambda name=name: gym.make(name)
            for name in ("CartPole-v1", "Pendulum-v1", "Blackjack-v1")
        ],
        timed_cartpole,
    ],
)
@pytest.mark.parametrize("vector", [False, True])
def test_real_rollouts_fit_the_schemas_of_their_spaces(make, vector, backend):
    env = gym.vector.SyncVectorEnv([make] * 3) if vector else make()
    schema = NestSchema(
        {"obs": pa.from_space(env.observation_space), "act": pa.from_space(env.action_space)}
    )
    rng, steps = np.random.default_rng(0), []
    obs, _ = env.reset(seed=0)
    for _ in range(6):
        action = schema["act"].sample(rng, backend="numpy")[()]
        assert env.action_space.contains(action)
        steps.append({"obs": obs, "act": action})
        schema.validate(steps[-1], check_bounds=True)
        obs, _, done, _, _ = env.step(action)
        if not vector and done:
            obs, _ = env.reset()
    batch = nest.stack(steps, backend=backend)
    assert schema.batched(pa.TIMESTEPS).validate(batch, check_bounds=True) == {"timesteps": 6}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [2, 3]]),
        spaces.MultiBinary([2, 3]),
        spaces.Box(0, 255, (4, 4), np.uint8),
        spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, 1])),
        spaces.Tuple([spaces.Dict(a=spaces.Discrete(1)), spaces.Box(0, 1, (2,), bool)]),
    ],
    ids=str,
)
def test_a_space_and_its_schema_accept_each_others_samples(space):
    schema = pa.from_space(space)
    space.seed(0)
    for seed in range(20):
        assert space.contains(schema.sample(seed))
        assert schema.matches(space.sample(), check_bounds=True)
