"""Copies, conversions and pickles of Modules that hold torch's own models and optimizers."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from support import plain

import polyarray as pa


class Agent(pa.Module):
    def __init__(self):
        self.w, self.net = pa.variable([1.0], backend="torch"), torch.nn.Linear(1, 1, bias=False)
        self.net.weight.data.fill_(1)
        self.optimizer = torch.optim.SGD(pa.partition(self)[0], lr=1.0)


WAYS = {
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "deepcopy": copy.deepcopy,
    "convert": lambda x: pa.convert(x, "torch"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_beside", [False, True], ids=["held", "beside"])
def test_an_optimizer_trains_the_copy_that_it_came_with(way, is_beside):
    agent = Agent()
    holder = vars(agent) if not is_beside else {"optimizer": vars(agent).pop("optimizer")}
    twin, optimizer = WAYS[way]([agent, holder["optimizer"]])
    (twin.w.value + twin.net.weight).sum().backward()
    optimizer.step()
    assert plain([agent.get_param_values(), twin.get_param_values()]) == [[1, 1], [0, 0]]


def test_a_variable_goes_to_another_process_by_value():
    variable = pa.variable([1.0], backend="torch")
    optimizer = torch.optim.SGD([variable.value], lr=1.0)
    sent = pickle.loads(ForkingPickler.dumps(variable))
    assert not optimizer.param_groups[0]["params"][0].is_shared()
    assert plain(sent.value) == [1]


def test_convert_shares_when_it_is_told_to():
    agent = Agent()
    same = pa.convert(agent, "torch", copy=False)
    assert same.w.value is agent.w.value
    assert same.net is agent.net
