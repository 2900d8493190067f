"""What other processes run. As a script, it is one of two torch.distributed ranks."""

import sys

import numpy as np

import polyarray as pa
from polyarray import nest


class Linear(pa.Module):
    def __init__(self, w):
        self.w = w


def gradient(module, rows):
    return pa.grad(lambda m, x: ((x @ m.w.value) ** 2 * x[:, 0]).mean())(module, rows)


def evaluate(backend, module, schema, structure, size):
    with pa.use_backend(backend):
        batch = schema.cast(nest.unflatten(structure, [np.full(size, 2.0)]))
        return nest.map(lambda w: w * batch["x"], pa.convert(module)), schema, structure


def main(rank, folder):
    import torch
    import torch.distributed as dist
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor.debug import CommDebugMode

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    values = np.arange(16, dtype=np.float32).reshape(8, 2)
    own = gradient(Linear(pa.variable([1.0, -1.0], backend="torch")), np.split(values, 2)[rank])
    vector, unravel = nest.ravel(own)
    dist.all_reduce(vector)
    print(unravel(vector / 2).get_param_values().tolist())

    tree = {"x": distribute_tensor(torch.tensor(values), init_device_mesh("cpu", (2,)), [Shard(0)])}
    with CommDebugMode() as communication:
        assert pa.schema_of(tree, [pa.BATCH]).validate(tree) == {"batch": 8}
        assert nest.map(lambda x: x * 2, tree)["x"].placements == (Shard(0),)
    assert communication.get_total_counts() == 0
    assert pa.convert(tree, "numpy")["x"].tolist() == values.tolist()
    pa.save(f"{folder}/{rank}", tree)
    module = Linear(pa.variable(tree["x"], backend="torch"))
    module.set_param_values(module.get_param_values() + 1)
    assert module.w.value.placements == (Shard(0),)
    assert module.get_param_values().tolist() == list(range(1, 17))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
