"""A replayed torch graph writes over its own temporaries, and over nothing else."""

import random

import pytest
import torch
from torch.profiler import profile

import polyarray as pa

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: 2 - a,
    lambda a, b: torch.tanh(a),
    lambda a, b: torch.relu(a),
    lambda a, b: a.sum(0) - b,
    lambda a, b: a[:1].expand(a.shape) * b,
    lambda a, b: a.T,
    lambda a, b: a.flatten().view(a.shape),
    lambda a, b: a.detach(),
    lambda a, b: a[:],
    lambda a, b: (a.reshape(2, -1, len(b)) @ b).reshape(a.shape) / len(b),
    lambda a, b: (a.double() - b).float(),
    lambda a, b: a * (a > b),
    lambda a, b: a.clone().mul_(b),
]


def program(seed):
    draw = random.Random(seed)
    lines = [(draw.choice(STEPS), -draw.randint(1, 3), -draw.randint(1, 3)) for _ in range(14)]
    kept = [-1, -draw.randint(2, 12)]

    def run(*arrays):
        values = list(arrays)
        for step, first, second in lines:
            values.append(step(values[first], values[second]))
        return [values[index] for index in kept]

    return run


@pytest.mark.parametrize("seed", range(60))
def test_a_replay_gives_the_plain_calls_bits_and_leaves_its_arguments(seed):
    size = 192 if seed % 3 else 4  # Only large results move into memory that is not an operand's.
    arrays = list(torch.randn(3, size, size, generator=torch.Generator().manual_seed(seed)))
    before, plain = [x.clone() for x in arrays], program(seed)
    compiled = pa.jit(plain, fuse=False)
    for found in [compiled(*arrays) for _ in range(3)]:
        torch.testing.assert_close(found, plain(*before), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(arrays, before, rtol=0, atol=0)


def test_arithmetic_allocates_only_what_it_needs_at_once():
    x = torch.ones(2**16)
    chain = pa.jit(lambda x: (x * 2 + x * 3) * torch.sqrt(x + 1) - x.exp(), fuse=False)
    chain(x)
    with profile(profile_memory=True) as record:
        chain(x)
    assert sum(event.self_cpu_memory_usage > x.nbytes / 2 for event in record.events()) == 2


def test_a_second_derivative_with_torchs_memoryless_zeros_is_replayed():
    def slope(x):
        return pa.grad(lambda x: (torch.sgn(x) * torch.abs(x) * x).sum())(x).sum()

    x = torch.tensor([-2.0, 3.0])
    assert pa.jit(pa.grad(slope), fuse=False)(x).tolist() == [2, 2]


def test_a_history_keeps_what_its_backward_pass_needs():
    x = torch.tensor([0.5, -1.0], requires_grad=True)
    pa.jit(lambda x: torch.exp(x * 2) * 3, history=True)(x).sum().backward()
    torch.testing.assert_close(x.grad, 6 * torch.exp(2 * x.detach()))
