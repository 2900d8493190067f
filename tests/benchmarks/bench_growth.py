"""Work that once grew faster than its input, or was compiled again for each length."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from measuring import MEMORY, Case, Clock

import polyarray as pa
from polyarray import nest

FEW = Clock(rounds=7, seconds_a_turn=0)
LINEAR = 0.5
"""Ten times the work may leave a cache, but a quadratic cost would give 0.1."""


def cases():
    arrays = nest.unstack(jnp.asarray(np.ones((10_000, 64), np.float32)))
    yield from new_lengths(arrays)
    yield from tenfold("stack 10,000 JAX arrays", stack, lambda n: arrays[:n], 10_000)
    yield from tenfold("nest_stack with 3,000 None leaves", nest.nest_stack, with_nones, 3000)
    yield from tenfold("flatten a Module of 10,000 closures", nest.flatten, Closures, 10_000)


def stack(arrays):
    return nest.stack(arrays).block_until_ready()


def new_lengths(arrays):
    """No call has the length of an earlier one. Each side goes through the same lengths."""
    lengths = range(190, 230)

    def at_each(fn, inputs):
        remaining = itertools.cycle(inputs)
        return lambda: jax.block_until_ready(fn(next(remaining)))

    lists = [arrays[:length] for length in lengths]
    batches = [jnp.asarray(np.ones((length, 64), np.float32)) for length in lengths]
    for label, ours, peer, theirs, inputs in [
        ("stack", nest.stack, "np.stack", lambda xs: jax.device_put(np.stack(xs)), lists),
        (
            "concatenate",
            nest.concatenate,
            "np.concatenate",
            lambda xs: jax.device_put(np.concatenate(xs)),
            lists,
        ),
        ("unstack", nest.unstack, "rows", lambda x: jax.device_put(list(np.asarray(x))), batches),
    ]:
        yield Case(
            f"{label} about 200 JAX arrays, at a new length",
            f"{peer} on the host, and back",
            at_each(ours, inputs),
            at_each(theirs, inputs),
            0.5,
            Clock(rounds=25, seconds_a_turn=0),
        )


def with_nones(count):
    """Two items. One `None` stands for a subtree."""
    first = dict.fromkeys(range(count))
    return [first, {**dict.fromkeys(range(count), 1.0), 0: {"inner": 1.0}}]


class Closures(pa.Module):
    def __init__(self, count):
        other = pa.variable(1.0)  # It makes each closure worth a search.
        self.w = pa.variable(1.0)
        self.functions = [lambda x, i=i: x * other.value + i for i in range(count)]


def tenfold(label, fn, make, size):
    """One call beside ten on a tenth of the input. A ratio near 1 is linear growth."""
    whole, tenth = functools.partial(fn, make(size)), make(size // 10)

    def in_parts():
        return [fn(tenth) for _ in range(10)]

    peer = "ten calls on a tenth"
    yield Case(label, peer, whole, in_parts, LINEAR, FEW)
    yield Case(
        f"{label}, memory of 5 results",
        peer,
        lambda: [whole() for _ in range(5)],
        lambda: [in_parts() for _ in range(5)],
        None,
        MEMORY,
    )
