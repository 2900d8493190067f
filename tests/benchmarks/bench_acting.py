"""What an RL program does millions of times on tiny arrays, beside each framework's own way."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch
from measuring import Allowance, Case, Clock

import polyarray as pa
from polyarray import nest

SIZES = [8, 64, 64, 2]
OBS = np.random.default_rng(0).standard_normal((16, SIZES[0]), np.float32)
FINE = Clock(rounds=100)


class Policy(pa.Module):
    def __init__(self, backend, sizes=SIZES):
        rng = np.random.default_rng(0)
        self.weights = [
            pa.variable(rng.normal(0, 0.1, shape), dtype="float32", backend=backend)
            for pair in itertools.pairwise(sizes)
            for shape in (pair, pair[1:])
        ]

    def __call__(self, obs):
        return forward(pa.array_namespace(obs).tanh, [w.value for w in self.weights], obs)


def forward(tanh, weights, x):
    for w, b in zip(weights[::2], weights[1::2]):
        x = tanh(x @ w + b)
    return x


def cases():
    yield from acting()
    yield from converting()
    yield from differentiating("eager gradient, torch", SIZES, 16)
    yield from differentiating("eager gradient at width 256, torch", [256] * 4, 256)
    yield starting()
    yield running_long()


def acting():
    def ours(backend, obs=OBS):
        policy, act = Policy(backend), pa.jit(lambda policy, obs: policy(obs))
        return lambda: pa.convert(act(policy, obs), "numpy")

    arrays, variables, parameters = (nest.leaves(Policy(b)) for b in ("jax", "tf", "torch"))
    jitted = jax.jit(lambda weights, obs: forward(jnp.tanh, weights, obs))
    function = tf.function(lambda obs: forward(tf.tanh, variables, obs))
    compiled = torch.compile(lambda obs: forward(torch.tanh, parameters, obs))

    @torch.no_grad()
    def in_torch():
        return compiled(torch.from_numpy(OBS)).numpy()

    yield Case(
        "act, jax", "jax.jit", ours("jax"), lambda: np.asarray(jitted(arrays, OBS)), 0.8, FINE
    )
    wide = OBS.astype(np.float64)
    narrowing, native = ours("jax", wide), lambda: np.asarray(jitted(arrays, wide))
    yield Case("act, jax, on float64", "jax.jit", narrowing, native, 0.8, FINE)
    yield Case("act, torch", "torch.compile", ours("torch"), in_torch, 1, FINE)
    yield Case(
        "act, tensorflow", "tf.function", ours("tf"), lambda: function(OBS).numpy(), 1.5, FINE
    )


def converting():
    yield from there_and_back("jax", jnp.array, np.asarray)
    yield from there_and_back("torch", torch.tensor, torch.Tensor.numpy)
    yield from there_and_back("tensorflow", tf.constant, lambda x: x.numpy())


def there_and_back(backend, there, back):
    array = there(OBS)
    ours, theirs = lambda: pa.convert(OBS, backend), lambda: there(OBS)
    yield Case(f"one array to {backend}", "its own call", ours, theirs, 0.8, FINE)
    ours, theirs = lambda: pa.convert(array, "numpy"), lambda: back(array)
    meter = Allowance(3e-6, FINE.rounds)
    yield Case(f"one array from {backend}", "its own call, plus 3 µs", ours, theirs, 1, meter)


def differentiating(label, sizes, batch):
    policy, obs = Policy("torch", sizes), torch.ones(batch, sizes[0])
    gradient, parameters = pa.grad(lambda policy, obs: policy(obs).sum()), nest.leaves(policy)
    functional = torch.func.grad(lambda weights: forward(torch.tanh, weights, obs).sum())

    def ours():
        return gradient(policy, obs)

    def native():
        return torch.autograd.grad(forward(torch.tanh, parameters, obs).sum(), parameters)

    yield Case(label, "torch.autograd.grad", ours, native, 0.9, FINE)
    yield Case(label, "torch.func.grad", ours, lambda: functional(parameters), 0.9, FINE)
    replayed = functools.partial(pa.jit(gradient, fuse=False), policy, obs)
    yield Case(label.replace("eager", "replayed"), "torch.autograd.grad", replayed, native, 1, FINE)


def starting():
    def first_call(fuse):
        return lambda: pa.jit(Policy("torch"), fuse=fuse)(OBS)

    label, meter = "first call, torch", Clock(rounds=9, seconds_a_turn=0)
    return Case(label, "fuse=False", first_call(None), first_call(False), 0.5, meter)


def running_long():
    def relax(x):
        for _ in range(20):
            x = x * 0.5 + 1
        return x

    x, ours, fused = torch.ones(2**18), pa.jit(relax), pa.jit(relax, fuse=True)
    for _ in range(3000):
        ours(x)
    return Case("after 3,000 calls, torch", "fuse=True", lambda: ours(x), lambda: fused(x), 0.95)
