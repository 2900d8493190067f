"""Trains a torch policy by gradients that flow through a simulator written in JAX."""

import sys

import jax
import jax.numpy as jnp
import torch

import polyarray as pa


class Pendulum(pa.Object):
    """The angle is 0 when it stands upright."""

    def __init__(self, mass=1.0, length=1.0, dt=0.05):
        pass

    @jax.jit
    def step(self, state, torque):
        angle, speed = state[:, 0], state[:, 1]
        acceleration = 9.8 / self.length * jnp.sin(angle) + torque / (self.mass * self.length**2)
        speed = speed + self.dt * acceleration
        angle = angle + self.dt * speed
        cost = jnp.mean(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
        return jnp.stack([angle, speed], axis=1), cost


class Policy(pa.Module):
    def __init__(self):
        self.net = torch.nn.Sequential(
            torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        )

    def __call__(self, state):
        return 10 * self.net(state)[:, 0]


def main():
    torch.manual_seed(0)
    pendulum, policy = Pendulum(), Policy()
    step = pa.bridge(Pendulum.step, "jax")
    optimizer = torch.optim.Adam(pa.partition(policy)[0], lr=0.02)
    starts, costs = torch.rand(64, 2) - 0.5, []
    for iteration in range(41):
        state, total = starts, 0
        for _ in range(20):
            state, cost = step(pendulum, state, policy(state))
            total = total + cost
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
        costs.append(total.item())
        if iteration % 10 == 0:
            print(f"iteration {iteration:2}: cost {costs[-1]:.3f}", flush=True)
    return 0 if costs[-1] < costs[0] / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
