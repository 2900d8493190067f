"""Flattening a batch of observations for a network."""

import numpy as np
from gymnasium import spaces
from measuring import Case

import polyarray as pa
from polyarray import nest

SPACES = {
    "a Dict of five spaces": spaces.Dict(
        position=spaces.Box(-1, 1, (8,)),
        view=spaces.Box(0, 255, (5, 5), np.uint8),
        task=spaces.Discrete(10),
        tools=spaces.MultiDiscrete([3, 4, 2]),
        doors=spaces.MultiBinary(4),
    ),
    "a Box": spaces.Box(-1, 1, (17,)),
    "Blackjack's Tuple": spaces.Tuple([spaces.Discrete(n) for n in (32, 11, 2)]),
}


def cases():
    for label, space in SPACES.items():
        yield beside_a_loop(label, space)


def beside_a_loop(label, space):
    space.seed(0)
    items = [space.sample() for _ in range(256)]
    batch = nest.stack(items)
    return Case(
        f"flatten 256 of {label}",
        "Gymnasium's flatten in a loop",
        lambda: pa.spaces.flatten(space, batch),
        lambda: np.stack([spaces.flatten(space, item) for item in items]),
        20,
    )
