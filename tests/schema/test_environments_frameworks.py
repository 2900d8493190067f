"""Spaces and schemas on real environments."""

import dm_env
import gymnasium as gym
import numpy as np
import pytest
from dm_env import specs
from support import host, native_jit, plain, run

import polyarray as pa
from polyarray import nest, random, spaces


@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1"])
def test_a_policy_on_any_backend_plays_a_discrete_game(backend, name):
    env = gym.make(name)
    shape = gym.spaces.flatdim(env.observation_space), env.action_space.n
    key = random.key(0, backend=backend)
    weights = random.normal(key, shape)
    obs, _ = env.reset(seed=0)
    for step in range(8):
        vector = spaces.flatten(env.observation_space, obs)
        assert plain(vector) == gym.spaces.flatten(env.observation_space, obs).tolist()
        logits = pa.array_namespace(weights).matmul(pa.convert(vector, backend), weights)
        action = spaces.cast(
            env.action_space, random.categorical(random.fold_in(key, step), logits)
        )
        assert env.action_space.contains(action)
        obs, _, done, _, _ = env.step(action)
        obs = env.reset()[0] if done else obs


def test_frozen_lake_takes_a_sampled_action_once_it_is_cast(backend):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    env.reset(seed=0)
    action = pa.from_space(env.action_space).sample(0, backend=backend)
    below_or_right = {1: 4, 2: 1}
    assert env.step(spaces.cast(env.action_space, action))[0] == below_or_right.get(int(action), 0)


def test_a_vector_environment_is_flattened_through_the_end_of_an_episode(backend):
    envs = gym.make_vec("Blackjack-v1", 3, vectorization_mode="sync")
    space, rng = envs.single_observation_space, np.random.default_rng(0)
    steps, ends = [envs.reset(seed=0)[0]], 0
    for _ in range(6):
        actions = pa.from_space(envs.action_space).sample(rng, backend=backend)
        obs, _, done, _, _ = envs.step(spaces.cast(envs.action_space, actions))
        steps.append(obs)
        ends += done.sum()
    assert ends > 3
    expected = [[gym.spaces.flatten(space, item) for item in zip(*obs)] for obs in steps]
    assert np.array_equal(host(spaces.flatten(space, nest.stack(steps, backend=backend))), expected)


def test_a_pettingzoo_game_is_played_from_its_dicts_of_spaces(backend):
    from pettingzoo.test.example_envs import generated_agents_parallel_v0

    env = generated_agents_parallel_v0.parallel_env()
    obs, _ = env.reset(seed=0)
    for seed in range(5):
        seen = {agent: env.observation_space(agent) for agent in obs}
        pa.from_space(seen).validate(obs, check_bounds=True)
        vector = spaces.flatten(seen, pa.convert(obs, backend))
        assert plain(vector) == gym.spaces.flatten(gym.spaces.Dict(seen), obs).tolist()
        moves = {agent: env.action_space(agent) for agent in env.agents}
        actions = spaces.cast(moves, pa.from_space(moves).sample(seed, backend=backend))
        assert all(moves[agent].contains(action) for agent, action in actions.items())
        obs = env.step(actions)[0]


TIME_STEP = dm_env.TimeStep(
    step_type=specs.DiscreteArray(3),
    reward=specs.Array((), np.float32),
    discount=specs.BoundedArray((), np.float64, 0, 1),
    observation={"joints": specs.BoundedArray((2, 2), np.float32, [-1, 0], 1)},
)


def test_dm_env_specs_give_schemas_with_their_bounds():
    assert pa.from_space(TIME_STEP).tree == dm_env.TimeStep(
        pa.VariableSchema([], "int32", minimum=0, maximum=2),
        pa.VariableSchema([], "float32"),
        pa.VariableSchema([], "float64", minimum=0, maximum=1),
        {"joints": pa.VariableSchema([2, 2], "float32", minimum=[-1, 0], maximum=1)},
    )
    with pytest.raises(pa.SchemaError, match="at text: .* found StringArray; leave it out"):
        pa.from_space({"text": specs.StringArray(())})


def test_dm_env_specs_accept_what_was_sampled_flattened_and_cast(backend):
    sample = pa.from_space(TIME_STEP).sample(0, backend=backend)
    vector = spaces.flatten(TIME_STEP, sample)
    assert tuple(vector.shape) == (3 + 1 + 1 + 4,)
    step = spaces.cast(TIME_STEP, spaces.unflatten(TIME_STEP, vector))
    assert plain(nest.map(lambda spec, x: spec.validate(x), TIME_STEP, step)) == plain(sample)


def test_a_traced_value_cant_be_given_to_an_environment(framework):
    compiled = pa.jit(lambda x: spaces.cast({"a": gym.spaces.Discrete(2)}, x), fuse=False)
    with pytest.raises(pa.SchemaError, match="at a: a traced .* array has no values"):
        compiled(pa.convert({"a": np.int32(0)}, framework))


def test_flattening_runs_under_each_frameworks_own_compiler(framework):
    space = gym.spaces.Dict(a=gym.spaces.MultiDiscrete([2, 3]), b=gym.spaces.Box(0, 1, (1, 2)))
    value = {"a": np.int32([1, 2]), "b": np.float32([[0.5, 1]])}
    found = native_jit(framework, lambda x: spaces.flatten(space, x))(pa.convert(value, framework))
    assert plain(found) == gym.spaces.flatten(space, value).tolist()


def test_reading_one_librarys_spaces_imports_no_other():
    code = """
        import sys
        import polyarray as pa
        assert not {"gymnasium", "dm_env"} & set(sys.modules)
        from dm_env import specs
        print(pa.from_space(specs.Array([2], "float32")), "gymnasium" in sys.modules)
    """
    assert run(code) == "VariableSchema(float32[2]) False"
