"""Joins a group of processes through TensorFlow's collectives."""

import itertools
import socket
from collections import defaultdict
from typing import Any

import tensorflow as tf

from polyarray.backend import Array, FlatFunction, Group, Meeting
from polyarray_tf import xp
from polyarray_tf._private import joined_tasks
from polyarray_tf.xp._recording import may_be_recorded
from polyarray_torchrun import free_port, listening_address

_KEYS = 2**30
"""Where our keys for groups and instances start, far from those of any strategy."""
_STAGED = "polyarray_exchange"
_Strategy = tf.distribute.MultiWorkerMirroredStrategy


def connect(meeting: Meeting) -> Group | None:
    if not joined_tasks():
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        if not resolver.cluster_spec() and meeting.size == 1:
            return None
        gpus = tf.config.get_visible_devices("GPU")
        if meeting.local_rank is not None and len(gpus) > 1:
            tf.config.set_visible_devices(gpus[meeting.local_rank], "GPU")
        # Making a strategy is the public way to turn collectives on.
        meeting.in_time(lambda: _Strategy(resolver) if resolver.cluster_spec() else _meet(meeting))
    return meeting.in_time(lambda: _group(meeting, joined_tasks()))


def _meet(meeting: Meeting) -> Any:
    """Learn each worker's address, which TensorFlow needs ahead, from queues that rank 0 serves."""
    address, config = listening_address(meeting), tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    _server = None if meeting.rank else tf.distribute.Server({"meeting": [address]}, config=config)
    place = meeting.address, meeting.port
    family, kind, _, _, first = socket.getaddrinfo(*place, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(first)  # Sends nothing, but picks the interface that leads there.
        host = probe.getsockname()[0]
    own = f"[{host}]:{free_port()}" if ":" in host else f"{host}:{free_port()}"
    with tf.Graph().as_default(), tf.compat.v1.Session(f"grpc://{address}") as session:
        queues = [
            tf.queue.FIFOQueue(meeting.size, [tf.int32, tf.string], [(), ()], shared_name=f"{rank}")
            for rank in range(meeting.size)
        ]
        session.run([queue.enqueue([meeting.rank, own]) for queue in queues])
        found = sorted(zip(*session.run(queues[meeting.rank].dequeue_many(meeting.size))))
    cluster = tf.train.ClusterSpec({"worker": [text.decode() for _, text in found]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver
    return _Strategy(resolver(cluster, "", "worker", meeting.rank, num_accelerators={}))


def _group(meeting: Meeting, tasks: list[tuple[str, int]]) -> Group:
    cpu = tf.config.list_logical_devices("CPU")[0].name
    own = tf.DeviceSpec.from_string(cpu)
    # TensorFlow ties an instance to one shape and dtype, and keeps each for good.
    instances: dict[Any, int] = defaultdict(itertools.count(_KEYS).__next__)

    def add(vector: Array) -> Array:
        is_on_gpu = "GPU" in vector.backing_device
        with tf.device(vector.device if is_on_gpu else cpu):
            return tf.raw_ops.CollectiveReduceV2(
                input=vector,
                group_size=len(tasks),
                group_key=_KEYS + is_on_gpu,
                instance_key=instances[vector.dtype, len(vector), is_on_gpu],
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
                timeout_seconds=meeting.timeout,
            )

    return Group(tasks.index((own.job, own.task)), len(tasks), add, _stage, _guard)


def _stage(fn: FlatFunction, parts: list[list[Array]], lengths: list[int]) -> list[Array]:
    def call(*given: Array) -> list[Array]:
        # These name the CPU as it was called before the group was made, which is now an error.
        return fn([tf.identity(x) for x in given])

    vectors = [xp.concat(arrays, axis=None) for arrays in parts]
    results = tf.py_function(call, vectors, [x.dtype for x in vectors], _STAGED)
    results = [tf.ensure_shape(x, [length]) for x, length in zip(results, lengths)]
    return [tf.raw_ops.PreventGradient(input=x, message=str(Group.refusal())) for x in results]


def has_collective(graph: Any) -> bool:
    return any(_STAGED in operation.name for operation in graph.get_operations())


def _guard(result: Array, source: Array) -> Array:
    def refuse(*_: Array) -> None:
        raise Group.refusal()

    if not may_be_recorded():
        return result
    return tf.custom_gradient(lambda _: (result, refuse))(tf.convert_to_tensor(source))
