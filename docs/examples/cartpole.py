"""Trains a CartPole policy by the cross-entropy method, on the backend in POLYARRAY_BACKEND."""

import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import polyarray as pa
from polyarray import nest

POPULATION, ELITE, GOAL = 64, 8, 475


class Policy(pa.Module):
    def __init__(self):
        self.w = pa.variable(np.zeros(4, np.float32))

    def __call__(self, obs):
        xp = pa.array_namespace(obs, self.w)
        return xp.sum(obs * self.w.value, axis=-1) > 0


def rollout(policy, episodes, seed):
    """Run episodes side by side, and give the return of each."""
    env = gym.make_vec("CartPole-v1", episodes)
    step = pa.NestSchema(
        {
            "obs": pa.from_space(env.single_observation_space),
            "reward": pa.VariableSchema([], "float32"),
        }
    )
    backend = pa.backend_of(policy)
    obs, _ = env.reset(seed=seed)
    alive, steps = np.ones(episodes, bool), []
    while alive.any():
        action = pa.convert(policy(pa.convert(obs, backend)), "numpy").astype(int)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        steps.append({"obs": obs, "reward": reward * alive})
        obs, alive = next_obs, alive & ~terminated & ~truncated
    trajectories = nest.stack(steps, axis=1, backend=backend)
    pa.validate_trajectory(trajectories, step, sequence_length=len(steps))
    return pa.convert(trajectories["reward"], "numpy").sum(axis=1)


def train(policy, rng):
    mean, spread = policy.get_param_values(), 1.0
    for generation in range(30):
        candidates = rng.normal(mean, spread, (POPULATION, len(mean)))
        members = []
        for candidate in candidates:
            policy.set_param_values(candidate)
            members.append(pa.convert(policy, pa.get_backend(), copy=True))
        # Stacked, the members are one Policy with a row of weights for each environment.
        returns = rollout(nest.stack(members), POPULATION, seed=generation)
        elite = candidates[np.argsort(-returns, kind="stable")[:ELITE]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.02
        print(f"generation {generation}: mean return {returns.mean():5.1f}", flush=True)
        if returns.mean() >= GOAL:
            break
    policy.set_param_values(mean)


def main():
    print(f"training on {pa.get_backend().name}", flush=True)
    policy = Policy()
    train(policy, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        policy.save(Path(folder) / "policy.safetensors")
        reloaded = Policy.load(Path(folder) / "policy.safetensors", backend="numpy")
    score = rollout(reloaded, 100, seed=1000).mean()
    print(f"reloaded on numpy: mean return {score:.1f} over 100 fresh episodes")
    return 0 if score >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
