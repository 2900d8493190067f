"""PPO on CartPole, on the backend in POLYARRAY_BACKEND: tf, jax or torch."""

import argparse
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from curves import plot

import polyarray as pa
from polyarray import distributions, nest, nn, optim, random

ENVS, HORIZON, EPOCHS, MINIBATCH = 16, 128, 8, 256
GAMMA, LAMBDA, CLIP, RATE, GOAL = 0.99, 0.95, 0.2, 1e-3, 475


class Agent(pa.Module):
    def __init__(self, key):
        self.actor = nn.MLP([4, 64, 64, 2], key=random.fold_in(key, 0))
        self.critic = nn.MLP([4, 64, 64, 1], key=random.fold_in(key, 1))

    def __call__(self, obs):
        return distributions.Categorical(self.actor(obs)), 10 * self.critic(obs)[:, 0]


@pa.jit
def act(agent, obs, key):
    policy, value = agent(obs)
    action, log_prob = policy.sample_and_log_prob(key)
    return {"obs": obs, "action": action, "log_prob": log_prob, "value": value}


def loss(agent, batch):
    xp, (policy, value), edge = pa.array_namespace(batch), agent(batch["obs"]), batch["advantage"]
    ratio = xp.exp(policy.log_prob(batch["action"]) - batch["log_prob"])
    gain = xp.minimum(ratio * edge, xp.clip(ratio, 1 - CLIP, 1 + CLIP) * edge)
    return xp.mean((value - batch["target"]) ** 2 - gain)


@pa.jit
def update(agent, opt, batch):
    return opt.update(agent, pa.grad(loss)(agent, batch))


def collect(agent, env, obs, key):
    """Act for HORIZON steps. Give a flat batch, and the observation to go on from."""
    steps = []
    for own in pa.convert(random.split(key, HORIZON), "numpy"):
        step = pa.convert(act(agent, obs, own), "numpy")
        obs, reward, fell, timed_out, _ = env.step(step["action"])
        # An episode that ran out of time would have gone on earning.
        reward = reward + GAMMA * step["value"] * (timed_out & ~fell)
        steps.append({**step, "reward": reward, "goes_on": ~(fell | timed_out)})
    next_value, advantage = pa.convert(act(agent, obs, own)["value"], "numpy"), 0
    for step in reversed(steps):
        future = GAMMA * step["goes_on"] * (next_value + LAMBDA * advantage)
        advantage = step["advantage"] = np.float32(step["reward"] + future - step["value"])
        next_value, step["target"] = step["value"], advantage + step["value"]
    batch = nest.concatenate(steps)
    batch["advantage"] = (batch["advantage"] - batch["advantage"].mean()) / batch["advantage"].std()
    return batch, obs


def train(iterations, seed):
    """Give the learning curve: steps, and the mean return of the last 50 episodes."""
    same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    env = gym.make_vec("CartPole-v1", ENVS, "sync", vector_kwargs=same_step)
    env, curve = gym.wrappers.vector.RecordEpisodeStatistics(env, buffer_length=50), []
    keys, rng = random.split(random.key(seed), iterations + 1), np.random.default_rng(seed)
    agent = Agent(keys[0])
    opt, (obs, _) = optim.Adam(agent, RATE, eps=1e-5), env.reset(seed=seed)
    while len(curve) < iterations and not (curve and curve[-1][1] >= GOAL):
        batch, obs = collect(agent, env, obs, keys[len(curve) + 1])
        for _ in range(EPOCHS):
            for rows in rng.permutation(ENVS * HORIZON).reshape(-1, MINIBATCH):
                agent, opt = update(agent, opt, nest.take(batch, rows))
        curve.append(((len(curve) + 1) * ENVS * HORIZON, float(np.mean(env.return_queue))))
        print("step {:6}: mean return {:5.1f}".format(*curve[-1]), flush=True)
    return curve


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=150, help="the most to train for")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--goal", type=float, default=GOAL, help="the return for exit status 0")
    parser.add_argument("--plot", type=Path, help="a picture to draw the curve in")
    options = parser.parse_args()
    if options.iterations < 1:
        parser.error("--iterations must be at least 1")
    curve = train(options.iterations, options.seed)
    if options.plot:
        plot(curve, options.plot, "mean return", "PPO on CartPole-v1")
    sys.exit(0 if curve[-1][1] >= options.goal else 1)
