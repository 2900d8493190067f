"""Joins a group of processes through jax.distributed."""

import os

import jax
import numpy as np

from polyarray import BackendError
from polyarray.backend import Array, FlatFunction, Group, Meeting
from polyarray_torchrun import listening_address

_NEVER = 10**6
"""In seconds. When a timeout of its own is up, JAX ends the process."""


def connect(meeting: Meeting) -> Group | None:
    exists = jax.distributed.is_initialized()
    if not exists and meeting.size == 1:
        if os.environ.get("JAX_COORDINATOR_ADDRESS"):
            raise BackendError(
                "JAX_COORDINATOR_ADDRESS doesn't say which process this is; call "
                "jax.distributed.initialize first, or set RANK and WORLD_SIZE"
            )
        return None
    return meeting.in_time(lambda: _group(meeting) if exists else _join(meeting))


def _join(meeting: Meeting) -> Group:
    address = listening_address(meeting)
    jax.distributed.initialize(
        address,
        meeting.size,
        meeting.rank,
        meeting.local_rank,
        cluster_detection_method="deactivate",  # It would ask a cloud's metadata server.
        initialization_timeout=_NEVER,
    )
    group = _group(meeting)
    # The first sum connects the processes directly. All that the coordinator would then do is to
    # end this one when another dies.
    group.add(np.zeros(1, np.int32))
    jax.distributed.shutdown()
    return group


def _group(meeting: Meeting) -> Group:
    # A callback can't use the accelerator whose program is waiting for it.
    firsts = {device.process_index: device for device in reversed(jax.devices("cpu"))}
    rank, size = jax.process_index(), len(firsts)
    mesh = jax.sharding.Mesh([firsts[index] for index in range(size)], "processes")
    spread = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("processes"))
    whole = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
    total = jax.jit(lambda x: x.reshape(size, -1).sum(0, x.dtype), out_shardings=whole)

    def add(vector: Array) -> Array:
        own = jax.device_put(vector, firsts[rank])
        joint = jax.make_array_from_single_device_arrays((size * len(own),), spread, [own])
        return np.asarray(total(joint).addressable_data(0))

    return Group(rank, size, lambda vector: meeting.in_time(lambda: add(vector)), _stage)


def _stage(fn: FlatFunction, parts: list[list[Array]], lengths: list[int]) -> list[Array]:
    vectors = [jax.numpy.concat(arrays, axis=None) for arrays in parts]
    results = [jax.ShapeDtypeStruct((length,), x.dtype) for x, length in zip(vectors, lengths)]
    return list(jax.pure_callback(fn, results, vectors))
