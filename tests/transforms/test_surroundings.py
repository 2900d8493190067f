"""A transformed function follows the environment variables and the clock that it reads."""

import cProfile
import datetime
import logging
import os
import sys
import time
from os import environ, getenv as setting
from time import perf_counter as ticks

import numpy as np
import pytest
from support import plain

import polyarray as pa

NAME = "PA_GAIN"
SETTINGS = {
    "item": lambda: os.environ["PA_GAIN"],
    "get": lambda: os.environ.get("PA_GAIN", "0"),
    "getenv": lambda: os.getenv("PA_GAIN"),
    "imported": lambda: environ.get("PA_GAIN"),
    "renamed": lambda: setting("PA_GAIN"),
    "computed": lambda: os.environ["PA_" + NAME[3:]],
    "by a name": lambda: os.getenv(NAME),
    "copied": lambda: dict(os.environ)[NAME],
    "expanded": lambda: os.path.expandvars("$PA_GAIN"),
}


@pytest.fixture
def x(framework):
    return pa.convert(np.float32(1), framework)


@pytest.mark.parametrize("read", SETTINGS.values(), ids=SETTINGS)
def test_jit_follows_an_environment_variable(x, read, monkeypatch):
    scaled = pa.jit(lambda x: x * float(read()))
    for gain in (2, 3, 2):
        monkeypatch.setenv(NAME, str(gain))
        assert plain([scaled(x) for _ in range(4)]) == [gain] * 4


def test_a_variable_that_is_not_read_costs_no_trace(x, monkeypatch):
    traced = []
    added = pa.jit(lambda x: traced.append(1) or x + ("PA_GAIN" in os.environ))
    for step in range(4):
        monkeypatch.setenv("PA_STEP", str(step))
        assert plain(added(x)) == 1
    monkeypatch.setenv(NAME, "")
    assert (plain(added(x)), len(traced)) == (2, 2)


START, LOG, SPENT = time.perf_counter(), [], {"total": 0.0}


class Timer:
    def __enter__(self):
        self.start = time.perf_counter()
        return self

    def __exit__(self, *_):
        self.spent = time.perf_counter() - self.start

    def note(self, value):
        self.noted = value


def age():
    return time.perf_counter() - START


def through_names(x):
    first, second = 1, age()
    parts = {}
    parts["age"] = second * first
    return x * parts["age"]


def through_a_timer(x):
    with Timer() as timer:
        pass
    return x * (timer.start - START)


def through_a_method(x):
    timer = Timer()
    timer.note(age())
    return x * timer.noted


def through_a_list(x):
    ages = []
    ages.append(age())
    return x * ages[0]


FOLLOWING = {
    "direct": lambda x: x * (time.perf_counter() - START),
    "renamed": lambda x: x * (ticks() - START),
    "date": lambda x: x * (datetime.datetime.now().timestamp() % 1000),
    "walrus": lambda x: x * (now := age()) + 0 * len([now]),
    **{f.__name__: f for f in (through_names, through_a_timer, through_a_method, through_a_list)},
}


@pytest.mark.parametrize("fn", FOLLOWING.values(), ids=FOLLOWING)
def test_jit_follows_the_clock(x, fn):
    compiled = pa.jit(fn)
    assert len({time.sleep(0.005) or plain(compiled(x)) for _ in range(4)}) == 4
    assert sys.getprofile() is None


def test_jit_follows_a_branch_on_the_clock_under_a_profiler_too(x):
    deadline = [time.time() + 1000]
    late = pa.jit(lambda x: x * 2 if time.time() > deadline[0] else x)
    with cProfile.Profile():
        compiled = pa.jit(FOLLOWING["direct"])
        assert len({time.sleep(0.005) or plain(compiled(x)) for _ in range(3)}) == 3
    assert plain(late(x)) == 1
    with pytest.raises(pa.BackendError, match="reads the clock"):
        pa.vmap(late)(x[None])


def timed(x):
    start = time.time()
    with Timer() as timer:
        y = x * 2
    print(f"{datetime.datetime.now()}: {time.time() - start:.3f} s, at {age()}")
    logging.getLogger(__name__).info("took %f", timer.spent)
    SPENT["total"] += timer.spent
    LOG.append(time.time() - start)
    return y


def test_a_time_that_is_only_logged_costs_nothing(x):
    LOG.clear()
    compiled = pa.jit(timed)
    assert (plain([compiled(x) for _ in range(4)]), len(LOG)) == ([2] * 4, 1)
    assert plain(pa.vmap(timed)(x[None])) == [2]


def test_what_runs_a_function_once_for_many_times_refuses_the_clock(x):
    fn = FOLLOWING["direct"]
    for refused in (
        lambda: pa.vmap(fn)(x[None]),
        lambda: pa.grad(pa.remat(fn))(x),
        lambda: pa.jit(lambda x: pa.while_loop(lambda y: y < 1e-9, fn, x))(x),
    ):
        with pytest.raises(pa.BackendError, match=r"reads the clock.*pass it in"):
            refused()
