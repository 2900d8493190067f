"""The walk for a call follows what the code may read, on every version of Python's bytecode."""

import types

import numpy as np
import pytest

from polyarray._tree import Table

GAIN = 2


class Agent:
    def __init__(self):
        self.scale, self.steps, self.log, self.counts, self.kind = 2, 0, [], {}, "huber"
        self.config = Config()

    def plain(self, x):
        return x * self.scale

    def tallying(self, x):
        self.steps += 1
        self.log.append(x)
        self.counts["calls"] += 1
        self.counts["last"] = x
        return x * self.scale

    def counting(self, x):
        self.steps += 1
        return x * self.steps

    def fixed(self, x):
        return x * getattr(self.config, "rate", 1)

    def computed(self, x):
        return getattr(self, f"_{self.kind}_loss")(x)

    def _huber_loss(self, x):
        return x * GAIN


class Config:
    def __init__(self):
        self.rate, self.other = 1, 1


READS = {
    "plain": {"scale"},
    "tallying": {"scale"},
    "counting": {"steps"},
    "fixed": {"rate"},
    "computed": {"scale", "steps", "rate", "other", "GAIN"},
}


@pytest.mark.parametrize("method", READS)
def test_a_call_reaches_the_numbers_that_its_code_may_read(method):
    table = Table(getattr(Agent(), method), reach="call")
    assert {slot.step for slot in table.slots if slot.role == "number"} == READS[method]


def test_a_table_holds_until_a_slot_has_another_object():
    agent, rows = Agent(), [[1], []]
    table = Table(lambda x: agent.tallying(x) + len(rows), reach="call")
    agent.counts["calls"] = 0
    agent.tallying(1)
    assert table.holds()
    rows[1].append(rows[0].pop())
    assert not table.holds()


def test_a_slot_in_a_tuple_is_written_by_replacing_that():
    holder = types.SimpleNamespace(pair=(1, (np.zeros(1),)))
    [slot] = [slot for slot in Table(holder).slots if slot.role == "array"]
    slot.put("new")
    assert (slot.path, holder.pair) == (("pair", 1, 0), (1, ("new",)))


def test_a_generator_that_is_made_with_no_seed_is_noted():
    fresh, seeded = lambda: np.random.default_rng().random(), lambda: np.random.default_rng(0)
    assert [bool(Table(fn, reach="call").names.unseeded) for fn in (fresh, seeded)] == [True, False]
