"""SAC on Pendulum, on the backend in POLYARRAY_BACKEND: tf, jax or torch."""

import argparse
import functools
import itertools
import math
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import polyarray as pa
from polyarray import nest, random

CAPACITY, BATCH, WIDTH, WARM_UP, WINDOW = 50_000, 128, 64, 400, 10
GAMMA, TAU, RATE, ENTROPY, TORQUE, GOAL = 0.98, 0.01, 2e-3, -1.0, 2.0, -250

# The graphs are small, so a compiler would take longer than it saves.
jit = functools.partial(pa.jit, fuse=False)


def state(value):
    return pa.variable(value, trainable=False)


class MLP(pa.Module):
    def __init__(self, key, sizes, copies=()):
        """With `copies`, it is several networks that run as one."""
        pairs = list(itertools.pairwise(sizes))
        self.w = [
            pa.variable(random.normal(random.fold_in(key, i), (*copies, m, n)) / m**0.5)
            for i, (m, n) in enumerate(pairs)
        ]
        self.b = [pa.variable(np.zeros((*copies, 1, n), np.float32)) for _, n in pairs]

    def __call__(self, x):
        xp = pa.array_namespace(x)
        for w, b in zip(self.w[:-1], self.b):
            x = xp.maximum(xp.matmul(x, w.value) + b.value, 0.0)
        return xp.matmul(x, self.w[-1].value) + self.b[-1].value


class Normaliser(pa.Module):
    def __init__(self, size):
        self.count, self.mean, self.var = state(1.0), state([0.0] * size), state([1.0] * size)

    def __call__(self, obs):
        return (obs - self.mean.value) / (self.var.value + 1e-6) ** 0.5

    def including(self, obs):
        """Give the normaliser that has seen one more observation."""
        count, offset = self.count.value + 1, obs - self.mean.value
        mean = self.mean.value + offset / count
        var = self.var.value + (offset * (obs - mean) - self.var.value) / count
        return nest.replace(self, {"count": count, "mean": mean, "var": var})


class Learner(pa.Module):
    """Parameters, with Adam's moments."""

    def __init__(self, model):
        self.model, self.steps = model, state(0.0)
        self.m, self.v = [nest.map(lambda w: state(w * 0), model) for _ in range(2)]

    def after(self, gradient):
        xp, t = pa.array_namespace(self), self.steps.value + 1
        m = nest.map(lambda m, g: 0.9 * m + 0.1 * g, self.m, gradient)
        v = nest.map(lambda v, g: 0.999 * v + 0.001 * g * g, self.v, gradient)
        rate = RATE * xp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        model = nest.map(lambda w, m, v: w - rate * m / (xp.sqrt(v) + 1e-8), self.model, m, v)
        return nest.replace(self, {"model": model, "m": m, "v": v, "steps": t})


class Agent(pa.Module):
    def __init__(self, key):
        keys = nest.unstack(random.split(key))
        self.actor = Learner(MLP(keys[0], [3, WIDTH, WIDTH, 2]))
        self.critics = Learner(MLP(keys[1], [4, WIDTH, WIDTH, 1], copies=(2,)))
        self.log_alpha = Learner(pa.variable(-1.0))
        self.targets = nest.map(state, self.critics.model)


def draw(actor, obs, key):
    """Give an action between -1 and 1 for each row, and its log probability."""
    xp, output = pa.array_namespace(obs), actor(obs)
    log_std, noise = 2 * xp.tanh(output[:, 1]) - 1.5, random.normal(key, obs.shape[0])
    action = xp.tanh(output[:, 0] + xp.exp(log_std) * noise)
    log_density = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std
    return action[:, None], log_density - xp.log(1.0001 - action**2)


def values(critics, obs, action):
    """Give each critic's estimate for each row."""
    return critics(pa.array_namespace(obs).concat([obs, action], axis=1))[..., 0]


@jit
def act(actor, normaliser, obs, key, time):
    normaliser = normaliser.including(obs)
    action, _ = draw(actor, normaliser(obs)[None, :], random.fold_in(key, time))
    return normaliser, action[0, :]


@jit
def update(agent, normaliser, buffer, key, time):
    xp, keys = pa.array_namespace(agent), nest.unstack(random.split(random.fold_in(key, time), 3))
    rows = random.randint(keys[0], BATCH, 0, xp.minimum(time + 1, CAPACITY))
    batch = nest.take(buffer, rows)
    obs, later = normaliser(batch["obs"]), normaliser(batch["next_obs"])
    alpha = xp.exp(agent.log_alpha.model.value)

    def soft_value(actor, critics, obs, key):
        action, log_prob = draw(actor, obs, key)
        return xp.min(values(critics, obs, action), axis=0) - alpha * log_prob, log_prob

    # An episode of Pendulum only ever runs out of time, so every step has a future.
    future, _ = soft_value(agent.actor.model, agent.targets, later, keys[1])
    target = batch["reward"] + GAMMA * future

    def critic_loss(critics):
        return xp.mean((values(critics, obs, batch["action"]) - target) ** 2)

    critics = agent.critics.after(pa.grad(critic_loss)(agent.critics.model))

    def actor_loss(actor):
        value, log_prob = soft_value(actor, critics.model, obs, keys[2])
        return -xp.mean(value), -xp.mean(log_prob)

    gradient, entropy = pa.grad(actor_loss, has_aux=True)(agent.actor.model)
    changes = {
        "actor": agent.actor.after(gradient),
        "critics": critics,
        "log_alpha": agent.log_alpha.after(entropy - ENTROPY),
        "targets": nest.map(lambda t, w: t + TAU * (w - t), agent.targets, critics.model),
    }
    return nest.replace(agent, changes)


class Run(pa.Module):
    """Everything that training depends on, and so everything that a checkpoint holds."""

    def __init__(self, env, seed):
        start, self.act_key, self.update_key = nest.unstack(random.split(random.key(seed), 3))
        obs, action = pa.from_space(env.observation_space), pa.from_space(env.action_space)
        reward = pa.VariableSchema([], "float32")
        step = pa.NestSchema({"obs": obs, "action": action, "reward": reward, "next_obs": obs})
        self.buffer = step.batched(CAPACITY).variable(trainable=False)
        self.agent, self.normaliser = Agent(start), Normaliser(3)
        self.seed, self.episodes = state(np.int32(seed)), state(np.int32(0))
        self.returns = state([0.0] * WINDOW)

    def play(self, env):
        """Learn for one episode."""
        episode, length, total = int(self.episodes.value), env.spec.max_episode_steps, 0.0
        obs, _ = env.reset(seed=1000 * int(self.seed.value) + episode)
        for time in np.arange(episode * length, (episode + 1) * length, dtype=np.int32):
            actor = self.agent.actor.model
            self.normaliser, action = act(actor, self.normaliser, obs, self.act_key, time)
            action = pa.convert(action, "numpy")
            next_obs, reward, *_ = env.step(TORQUE * action)
            step = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
            pa.assign(self.buffer, step, at=time % CAPACITY)
            if time >= WARM_UP:
                self.agent = update(self.agent, self.normaliser, self.buffer, self.update_key, time)
            obs, total = next_obs, total + reward
        pa.assign(self.returns, total, at=episode % WINDOW)
        self.episodes.assign(episode + 1)

    def mean_return(self):
        """Over the last WINDOW episodes."""
        return float(pa.convert(self.returns.value, "numpy")[: int(self.episodes.value)].mean())


def show_progress(episodes, most, mean):
    bar = "#" * (30 * episodes // most)
    line = f"[{bar:30}] episode {episodes}/{most}, mean return {mean:7.1f}"
    print(line, end="\r" if sys.stdout.isatty() else "\n", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100, help="the most to train for, in all")
    parser.add_argument("--seed", type=int, default=0, help="a resumed run keeps its own")
    parser.add_argument("--goal", type=float, default=GOAL, help="the return for exit status 0")
    parser.add_argument("--checkpoint", type=Path, default=Path("sac.safetensors"))
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    options = parser.parse_args(arguments)
    if options.episodes < 1 or not 0 <= options.seed < 2**31:
        parser.error("--episodes must be at least 1, and --seed from 0 to 2**31 - 1")
    env = gym.make("Pendulum-v1")
    run = Run(env, options.seed)
    if options.resume:
        try:
            run = Run.load(options.checkpoint, like=run)
        except (pa.CheckpointError, OSError) as error:
            parser.error(str(error))
    print(f"training on {pa.get_backend().name} from episode {int(run.episodes.value)}", flush=True)
    while (episodes := int(run.episodes.value)) < options.episodes:
        if episodes >= WINDOW and run.mean_return() >= options.goal:
            break
        run.play(env)
        run.save(options.checkpoint)
        show_progress(episodes + 1, options.episodes, run.mean_return())
    print(f"\nmean return {run.mean_return():.1f} after {episodes} episodes")
    return 0 if run.mean_return() >= options.goal else 1


if __name__ == "__main__":
    sys.exit(main())
