"""Saving and loading 1 GB, with checksums, beside plain safetensors without."""

import os
import tempfile
from pathlib import Path

import workloads
from measuring import MEMORY, SLOW, Case
from safetensors.numpy import load_file, save_file

from polyarray import nest


def flush(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def cases():
    model = workloads.Model("numpy", size=1291)
    tensors = {str(index): leaf for index, leaf in enumerate(nest.leaves(model))}
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs, partial = [Path(folder) / name for name in ("ours", "theirs", "partial")]

        def save_durably():
            save_file(tensors, partial)
            flush(partial)
            partial.replace(theirs)
            flush(folder)

        def copy():
            return nest.map(lambda leaf: leaf.copy(), tensors)

        def save():
            model.save(ours)

        def load():
            return workloads.Model.load(ours)

        save()
        save_durably()
        yield Case("save 1 GB", "safetensors, fsync and rename", save, save_durably, 0.8, SLOW)
        yield Case("load 1 GB", "safetensors", load, lambda: load_file(theirs), 0.8, SLOW)
        yield Case("save 1 GB, memory", "one copy", save, copy, 0.95, MEMORY)
        yield Case("load 1 GB, memory", "one copy", load, copy, 0.95, MEMORY)

        def load_halves():
            return workloads.Model.load(ours, dtype="bfloat16")

        def halves():
            return nest.map(lambda leaf: leaf.astype("bfloat16"), tensors)

        yield Case("load 1 GB as bfloat16, memory", "the result", load_halves, halves, 0.95, MEMORY)
