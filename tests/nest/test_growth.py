"""Ten times the input takes about ten times the work, counted in calls rather than timed."""

import cProfile
import pstats

import pytest

import polyarray as pa
from polyarray import nest


class Closures(pa.Module):
    def __init__(self, count):
        other, self.w = pa.variable(1.0), pa.variable(1.0)
        self.functions = [lambda x, i=i: x * other.value + i for i in range(count)]


def with_nones(count):
    return [dict.fromkeys(range(count)), {**dict.fromkeys(range(count), 1.0), 0: {"inner": 1.0}}]


def calls(fn, argument):
    profile = cProfile.Profile()
    profile.runcall(fn, argument)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (nest.nest_stack, with_nones),
        (lambda items: nest.stack(items, fill=0), with_nones),
        (lambda items: nest.stack(items, fill=0), lambda n: [{i % 3: 1.0} for i in range(n)]),
        (lambda tree: nest.replace(tree, tree), lambda n: dict.fromkeys(range(n), 0)),
        (nest.flatten, Closures),
    ],
    ids=["nest_stack", "fill-leaves", "fill-items", "replace", "closures"],
)
def test_work_grows_linearly(fn, make):
    fn(make(5))  # Fills caches.
    assert calls(fn, make(500)) < 12 * calls(fn, make(50))
