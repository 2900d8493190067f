"""Joins a group of processes through torch.distributed."""

import atexit
import datetime
import functools
import itertools
import weakref
from typing import Any

import torch
import torch.distributed as dist

from polyarray import convert
from polyarray.backend import Array, FlatFunction, Group, Meeting
from polyarray_torch._devices import own_gpu

_staged: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def connect(meeting: Meeting) -> Group | None:
    exists = dist.is_available() and dist.is_initialized()
    if not exists and meeting.size == 1:
        return None
    timeout, libraries = datetime.timedelta(seconds=meeting.timeout), "gloo"
    if torch.cuda.is_available() and dist.is_nccl_available():
        libraries = "cpu:gloo,cuda:nccl"
        if not exists and meeting.local_rank is not None and torch.cuda.device_count() > 1:
            torch.cuda.set_device(meeting.local_rank)
        own_gpu[:] = [torch.device("cuda", torch.cuda.current_device())]
    if exists:  # It may have another timeout, or nothing for the CPU.
        group = dist.new_group(backend=libraries, timeout=timeout)
    else:
        host = f"[{meeting.address}]" if ":" in meeting.address else meeting.address
        place = f"tcp://{host}:{meeting.port}"
        dist.init_process_group(libraries, place, timeout, meeting.size, meeting.rank)
        group = None
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())

    def add(vector: Array) -> Array:
        dist.all_reduce(total := vector.detach(), group=group)
        return total

    return Group(dist.get_rank(), dist.get_world_size(), add, _stage, _guard)


def _stage(fn: FlatFunction, parts: list[list[Array]], lengths: list[int]) -> list[Array]:
    _staged[number := next(_numbers)] = fn
    arrays = list(itertools.chain.from_iterable(parts))
    return list(_operator()(number, arrays, list(map(len, parts)), lengths))


def has_collective(module: Any) -> bool:
    return any(str(node.target).startswith("polyarray.exchange") for node in module.graph.nodes)


@functools.cache
def _operator() -> Any:
    def run(number: int, arrays: list[Array], counts: list[int], lengths: list[int]) -> list[Array]:
        # Joined in here, since an operator may neither write to its operands nor return them.
        rest = (x.reshape(-1) for x in arrays)
        vectors = [torch.cat(list(itertools.islice(rest, count))) for count in counts]
        return [convert(y, "torch").to(x.device) for x, y in zip(vectors, _staged[number](vectors))]

    def describe(_: int, arrays: list[Array], counts: list[int], lengths: list[int]) -> list[Array]:
        ends = itertools.accumulate(counts)
        return [arrays[end - 1].new_empty(length) for end, length in zip(ends, lengths)]

    schema = "(int number, Tensor[] arrays, int[] counts, int[] lengths) -> Tensor[]"
    operator = torch.library.custom_op("polyarray::exchange", run, mutates_args=(), schema=schema)
    operator.register_fake(describe)
    operator.register_autograd(_Refusing.backward)
    return operator


def _guard(result: Array, source: Array) -> Array:
    return _Refusing.apply(result, source) if source.requires_grad else result


class _Refusing(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, result: Array, source: Array) -> Array:
        return result.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> None:
        raise Group.refusal()
