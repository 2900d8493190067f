"""PPO on CartPole, on the backend in POLYARRAY_BACKEND: tf, jax or torch."""

import argparse
import itertools
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import polyarray as pa
from polyarray import nest

ENVS, HORIZON, EPOCHS, MINIBATCH = 16, 128, 8, 256
GAMMA, LAMBDA, CLIP, RATE, GOAL = 0.99, 0.95, 0.2, 1e-3, 475


class MLP(pa.Module):
    def __init__(self, sizes, rng, last_scale):
        pairs = list(itertools.pairwise(sizes))
        scales = [1.0] * (len(pairs) - 1) + [last_scale]
        self.w = [
            pa.variable(rng.normal(0, scale / pair[0] ** 0.5, pair), dtype="float32")
            for pair, scale in zip(pairs, scales)
        ]
        self.b = [pa.variable([0.0] * size) for size in sizes[1:]]

    def __call__(self, x):
        xp = pa.array_namespace(x)
        for w, b in zip(self.w[:-1], self.b):
            x = xp.tanh(x @ w.value + b.value)
        return x @ self.w[-1].value + self.b[-1].value


class Agent(pa.Module):
    def __init__(self, rng):
        self.actor = MLP([4, 64, 64, 2], rng, last_scale=0.01)
        self.critic = MLP([4, 64, 64, 1], rng, last_scale=1.0)

    @pa.jit
    def __call__(self, obs):
        """Give each action's log probability, and the value."""
        xp = pa.array_namespace(obs)
        logits = self.actor(obs)
        log_probs = logits - xp.logaddexp(logits[:, :1], logits[:, 1:])
        return log_probs, 10 * self.critic(obs)[:, 0]


def loss(agent, batch):
    xp = pa.array_namespace(batch)
    log_probs, value = agent(batch["obs"])
    ratio = xp.exp(xp.where(batch["right"], log_probs[:, 1], log_probs[:, 0]) - batch["log_prob"])
    clipped = xp.clip(ratio, 1 - CLIP, 1 + CLIP)
    gain = xp.minimum(ratio * batch["advantage"], clipped * batch["advantage"])
    return xp.mean((value - batch["target"]) ** 2 - gain)


def new_adam(agent):
    m, v = [nest.map(pa.array_namespace(agent).zeros_like, agent) for _ in range(2)]
    return {"m": m, "v": v, "t": pa.convert(np.float32(0))}


@pa.jit
def update(agent, adam, batch):
    xp = pa.array_namespace(agent)
    gradient, t = pa.grad(loss)(agent, batch), adam["t"] + 1
    m = nest.map(lambda m, g: 0.9 * m + 0.1 * g, adam["m"], gradient)
    v = nest.map(lambda v, g: 0.999 * v + 0.001 * g * g, adam["v"], gradient)
    rate = RATE * xp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    agent = nest.map(lambda w, m, v: w - rate * m / (xp.sqrt(v) + 1e-5), agent, m, v)
    return agent, {"m": m, "v": v, "t": t}


def collect(agent, env, obs, rng):
    """Act for HORIZON steps. Give a flat batch, and the observation to go on from."""
    steps = []
    for _ in range(HORIZON):
        log_probs, value = pa.convert(agent(obs), "numpy")
        right = rng.random(ENVS) < np.exp(log_probs[:, 1])
        step = {"obs": obs, "right": right, "log_prob": np.where(right, *log_probs.T[::-1])}
        obs, reward, fell, timed_out, _ = env.step(right.astype(int))
        # An episode that ran out of time would have gone on earning.
        reward = (reward + GAMMA * value * (timed_out & ~fell)).astype(np.float32)
        steps.append({**step, "value": value, "reward": reward, "goes_on": ~(fell | timed_out)})
    next_value, advantage = pa.convert(agent(obs)[1], "numpy"), 0
    for step in reversed(steps):
        future = GAMMA * step["goes_on"] * (next_value + LAMBDA * advantage)
        advantage = step["advantage"] = (step["reward"] + future - step["value"]).astype(np.float32)
        next_value, step["target"] = step["value"], advantage + step["value"]
    batch = nest.concatenate(steps)
    batch["advantage"] = (batch["advantage"] - batch["advantage"].mean()) / batch["advantage"].std()
    return batch, obs


def make_env():
    same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    env = gym.make_vec("CartPole-v1", ENVS, "sync", vector_kwargs=same_step)
    return gym.wrappers.vector.RecordEpisodeStatistics(env, buffer_length=50)


def train(iterations, seed):
    """Give the learning curve: steps, and the mean return of the last 50 episodes."""
    rng, env, curve = np.random.default_rng(seed), make_env(), []
    agent = Agent(rng)
    adam, (obs, _) = new_adam(agent), env.reset(seed=seed)
    for iteration in range(1, iterations + 1):
        batch, obs = collect(agent, env, obs, rng)
        for _ in range(EPOCHS):
            for rows in rng.permutation(ENVS * HORIZON).reshape(-1, MINIBATCH):
                agent, adam = update(agent, adam, nest.take(batch, rows))
        curve.append((iteration * ENVS * HORIZON, float(np.mean(env.return_queue))))
        print("step {:6}: mean return {:5.1f}".format(*curve[-1]), flush=True)
        if curve[-1][1] >= GOAL:
            break
    return curve


def plot(curve, picture, measure="mean return", title="PPO on CartPole-v1"):
    """Draw this curve, with those that other backends drew into the same picture."""
    from matplotlib.figure import Figure

    data = picture.with_suffix(".json")
    curves = json.loads(data.read_text()) if data.exists() else {}
    curves[pa.get_backend().name] = curve
    picture.parent.mkdir(parents=True, exist_ok=True)
    data.write_text(json.dumps(curves))
    axes = Figure(figsize=(6, 3.5), layout="constrained").subplots()
    for (name, points), style in zip(sorted(curves.items()), itertools.cycle(["-", "--", ":"])):
        axes.plot(*zip(*points), style, linewidth=2, label=name)
    axes.set(xlabel="environment steps", ylabel=measure, title=title)
    axes.legend()
    axes.figure.savefig(picture)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=150, help="the most to train for")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--goal", type=float, default=GOAL, help="the return for exit status 0")
    parser.add_argument(
        "--plot", type=Path, help="a picture to draw the curve in (needs matplotlib)"
    )
    options = parser.parse_args()
    if options.iterations < 1:
        parser.error("--iterations must be at least 1")
    curve = train(options.iterations, options.seed)
    if options.plot:
        plot(curve, options.plot)
    return 0 if curve[-1][1] >= options.goal else 1


if __name__ == "__main__":
    sys.exit(main())
