"""Takes the state out of NumPy's and Python's random generators, and makes them from it."""

import random
from typing import Any

import numpy as np

_BITS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_MOST_POOL = 1024


def state_of(value: Any) -> list[Any] | None:
    """Give the class's name and then the state, or `None` for anything but a generator."""
    cls, name = type(value), type(value).__name__
    if cls is random.Random:
        return [name, value.getstate()]
    if not str(cls.__module__).startswith("numpy.random"):
        return None
    if name == "Generator":
        return [name, value.bit_generator]
    if name == "RandomState":
        return [name, value.get_state(legacy=False)]
    if name == "SeedSequence":
        return [name, value.state]
    return [name, value.state, value.seed_seq] if name in _BITS else None


def from_state(name: str, state: Any, seeds: Any = None) -> Any:
    if name == "Random":
        stream = random.Random()
        stream.setstate(state)
        return stream
    if name == "Generator":
        return np.random.Generator(state)
    if name == "SeedSequence" and state["pool_size"] <= _MOST_POOL:
        return np.random.SeedSequence(**state)
    kind = state["bit_generator"]
    # NumPy would read beyond its buffers from a position that is out of range.
    positions = [(state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)]
    if kind not in _BITS or not all(type(x) is int and 0 <= x <= most for x, most in positions):
        raise ValueError("a random generator's state is malformed")
    bits = getattr(np.random, kind)(seeds if type(seeds) is np.random.SeedSequence else 0)
    if name != "RandomState":
        bits.state = state
        return bits
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy
