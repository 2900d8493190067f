"""A step of Adam on an MLP in two processes, beside DDP and each framework's own way."""

import functools
import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np
from measuring import Case, Clock, Result

import polyarray as pa
from polyarray import distributed, nn, optim

HERE = Path(__file__).parent
ROWS, STEPS, WIDTHS = 128, 5, (256, 1024)
OWN_WAYS = {"jax": "optax on a sharded batch", "tensorflow": "MultiWorkerMirroredStrategy"}
# On torch, the default replays at first, and fuses on a long run.
FUSES = {"torch": (False, True), "jax": (None,), "tensorflow": (None,)}


def variants(backend):
    peers = ["DDP", *filter(None, [OWN_WAYS.get(backend)])]
    return list(itertools.product(WIDTHS, FUSES[backend], peers))


@functools.cache
def measured(backend):
    sys.path.append(str(HERE.parent / "distributed"))
    from launching import by_hand, free_port, launch

    shared = {"POLYARRAY_BACKEND": backend, "OTHER_PORT": free_port()}
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    settings = [x | shared | {"TF_CONFIG": json.dumps(y)} for x, y in zip(by_hand(2), configs)]
    code = f"import sys; sys.path.append({str(HERE)!r}); import {__name__} as m"
    results = launch(["-c", f"{code}; m.member({backend!r})"], settings)
    assert all(status == 0 for status, _ in results), results
    return json.loads(results[0][1].partition("result: ")[2].splitlines()[0])


class InTwoProcesses(Clock):
    def compare(self, backend, index):
        return Result(*measured(backend)[index])


def cases():
    for backend in FUSES:
        for index, (width, fuse, peer) in enumerate(variants(backend)):
            label = f"step on two processes, 3 x {width}, {backend}"
            label += "" if fuse is None else f", fuse={fuse}"
            yield Case(label, peer, backend, index, 1 / 1.1, InTwoProcesses())


def loss(model, x, y):
    return pa.array_namespace(x).mean((model(x) - y) ** 2)


def step(model, opt, x, y):
    return opt.update(model, distributed.mean(pa.grad(loss)(model, x, y)))


def with_polyarray(width, batch, fuse):
    model = nn.MLP([width] * 4, key=pa.random.key(0))
    state, own, compiled = (model, optim.Adam(model)), pa.convert(batch), pa.jit(step, fuse=fuse)

    def run():
        nonlocal state
        for _ in range(STEPS):
            state = compiled(*state, *own)
        pa.convert(state[0].layers[0].bias.value, "numpy")

    return run


def with_ddp(width, batch):
    import torch

    layers = [x for _ in range(3) for x in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    native = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers[:-1]))
    adam, (x, y) = torch.optim.Adam(native.parameters()), pa.convert(batch, "torch")

    def run():
        for _ in range(STEPS):
            adam.zero_grad()
            torch.nn.functional.mse_loss(native(x), y).backward()
            adam.step()

    return run


def with_sharding(width, batch):
    import jax
    import optax

    def error(layers, x, y):
        for weight, bias in layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        return ((x @ layers[-1][0] + layers[-1][1] - y) ** 2).mean()

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def update(layers, moments, x, y):
        changes, moments = adam.update(jax.grad(error)(layers, x, y), moments)
        return optax.apply_updates(layers, changes), moments

    def spread(x, *axes):
        sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        return jax.make_array_from_process_local_data(sharding, np.asarray(x))

    mesh, adam = jax.sharding.Mesh(jax.devices(), "rows"), optax.adam(1e-3)
    model = nn.MLP([width] * 4, key=pa.random.key(0))
    layers = [(x.weight.value, x.bias.value) for x in model.layers]
    state = jax.tree.map(spread, (layers, adam.init(layers)))
    own = [spread(x, "rows") for x in batch]

    def run():
        nonlocal state
        for _ in range(STEPS):
            state = update(*state, *own)
        jax.block_until_ready(state)

    return run


def with_strategy(strategy, width, batch):
    import keras
    import tensorflow as tf

    with strategy.scope():
        layers = [keras.layers.Dense(width, name) for name in ("relu", "relu", None)]
        model, adam = keras.Sequential([keras.Input([width]), *layers]), keras.optimizers.Adam()
        adam.build(model.trainable_variables)

    def update(x, y):
        with tf.GradientTape() as tape:
            error = tf.reduce_mean((model(x) - y) ** 2) / 2
        adam.apply(tape.gradient(error, model.trainable_variables), model.trainable_variables)

    compiled, own = tf.function(lambda *xs: strategy.run(update, xs)), pa.convert(batch)
    return lambda: [compiled(*own) for _ in range(STEPS)]


def member(backend):
    import torch

    own_way = with_sharding
    if backend == "tensorflow":
        import tensorflow as tf

        own_way = functools.partial(with_strategy, tf.distribute.MultiWorkerMirroredStrategy())
    distributed.init()
    if not torch.distributed.is_initialized():
        place = f"tcp://127.0.0.1:{os.environ['OTHER_PORT']}"
        torch.distributed.init_process_group("gloo", place, world_size=2, rank=distributed.rank())
    rng, results = np.random.default_rng(distributed.rank()), []
    for width, fuse, peer in variants(backend):
        batch = list(rng.standard_normal((2, ROWS, width), "f"))
        theirs = with_ddp if peer == "DDP" else own_way
        # Both processes must make the same calls, so no count may depend on a time.
        clock = Clock(rounds=2**13 // width, seconds_a_turn=0)
        result = clock.compare(with_polyarray(width, batch, fuse), theirs(width, batch))
        results.append([result.ours / STEPS, result.theirs / STEPS, *result[2:]])
    print("result:", json.dumps(results))
