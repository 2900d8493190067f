"""Small torch tensors are stacked and assigned as bytes, only where that changes no result."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import polyarray as pa
from polyarray import nest
from polyarray.backend import copy_blocks

COUNT = 70
ODD_ONES = {
    "another dtype": lambda: torch.tensor([1.5, 2], dtype=torch.float64),
    "integers of the same width": lambda: torch.tensor([3, 4], dtype=torch.int32),
    "a stride": lambda: torch.arange(4.0)[::2],
    "a repeat": lambda: torch.tensor(7.0).expand(2),
    "an offset": lambda: torch.arange(4.0)[2:],
    "a lazy negation": lambda: torch.tensor([1 + 2j, 3 + 4j]).conj().imag.as_strided([2], [1]),
    "a lazy conjugate": lambda: torch.tensor([1 + 2j, 3 + 4j]).conj(),
}


def rows(shape=(2,), dtype=torch.float32):
    return [torch.full(shape, index).to(dtype) for index in range(COUNT)]


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 1, 2), (5000,)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.complex64])
def test_a_stack_is_torchs_own(shape, dtype):
    given = rows(shape, dtype)
    torch.testing.assert_close(nest.stack(given), torch.stack(given), rtol=0, atol=0)


@pytest.mark.parametrize("place", [0, 33, COUNT - 1])
@pytest.mark.parametrize("odd", ODD_ONES)
def test_one_odd_tensor_keeps_its_values_in_a_stack(odd, place):
    given = rows()
    given[place] = ODD_ONES[odd]()
    assert nest.stack(given).tolist() == [x.tolist() for x in given]


@pytest.mark.parametrize("place", [0, 33, COUNT - 1])
def test_one_tensors_derivatives_pass_through_a_stack(place):
    given = rows()
    given[place].requires_grad_()
    nest.stack(given).sum().backward()
    assert given[place].grad.tolist() == [1, 1]
    with forward_ad.dual_level():
        given[place] = forward_ad.make_dual(torch.zeros(2), torch.ones(2))
        assert forward_ad.unpack_dual(nest.stack(given)).tangent.sum() == 2


def test_a_stack_names_an_item_of_another_shape():
    with pytest.raises(pa.NestError, match=r"item 70 has shape \(1, 2\)"):
        nest.stack([*rows(), torch.ones(1, 2)])


def test_a_recorded_stack_follows_its_tensors():
    given = rows()
    compiled = pa.jit(lambda x: nest.stack(given).sum() + x)
    before = compiled(torch.zeros(()))
    given[40] += 1
    assert compiled(torch.zeros(())) == before + 2


@pytest.mark.parametrize("odd", [x for x in ODD_ONES if x != "a lazy conjugate"])
def test_an_odd_tensor_keeps_its_values_when_assigned(odd):
    target, value = pa.variable([0.0, 0.0], backend="torch"), ODD_ONES[odd]()
    pa.assign([target], [value])
    assert target.value.tolist() == value.tolist()


@pytest.mark.parametrize("size", [2, 2**19])
def test_a_backward_pass_notices_an_assignment(size):
    target = pa.variable(np.ones(size, np.float32), backend="torch")
    loss = (target.value * target.value).sum()
    pa.assign([target], [torch.full([size], 3.0)])
    assert target.value.min() == 3
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_blocks_are_copied_all_or_not_at_all():
    first, second, ones = torch.zeros(2), torch.zeros(3), torch.ones(2)
    for unfit in (torch.ones(4), torch.ones(3, device="meta"), second, np.ones(3, "f"), None):
        assert copy_blocks([first, second], [ones, unfit]) is False
    assert copy_blocks(torch.zeros(3, 2), [ones, ones]) is False
    assert not first.any()
    assert copy_blocks([first, second], [ones, torch.ones(3)])
    assert torch.cat([first, second]).all()
