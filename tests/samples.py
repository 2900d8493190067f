"""Values of every sort that a checkpoint or a pickle can hold.

`python tests/samples.py FOLDER`, run with a release installed, writes that release's files for
tests/compatibility. The files name the classes here, so those never change.
"""

import collections
import dataclasses
import pickle
import sys
from pathlib import Path

import numpy as np

import polyarray as pa
from polyarray import nest, params

Step = collections.namedtuple("Step", "obs reward")


@dataclasses.dataclass
class Config:
    rate: float
    table: np.ndarray


class Table(collections.UserDict):
    pass


class Rows(list):
    pass


class Layer(pa.Module):
    def __init__(self, w):
        self.w, self.sizes, self.tags = w, (2, 3), {"a"}

    def scale(self, x):
        return x * self.w.value


class Net(pa.Module):
    def __init__(self, backend):
        shared = pa.variable([1.0, 2.0], name="shared", backend=backend)
        self.layers = {"z": Layer(shared), "a": [Layer(shared)]}
        self.steps = pa.variable(3, dtype="int32", backend=backend)
        self.schema = pa.VariableSchema([pa.BATCH, 2], "float32", minimum=0)
        self.act = self.first

    def first(self, x):
        return self.layers["z"].scale(x)


class Pendulum(pa.Object):
    def __init__(self, mass=1.5, substeps=4):
        pass


def containers():
    x = np.float32([1, 2])
    return {
        "step": Step(x, 0.5),
        "config": Config(0.25, x * 2),
        "ordered": collections.OrderedDict(z=x, a=None),
        "default": collections.defaultdict(list, k=[x]),
        "subclasses": [Table(b=x, a=1), Rows([x, "text"])],
        "keys": {True: 1, 2.5: 2, (1, "a"): 3},
    }


def saved(backend):
    return {"net": Net(backend), "object": Pendulum(), **containers()}


def structured(backend):
    return [Net(backend).layers, Pendulum(), containers()]


def pickled(backend):
    schema = pa.VariableSchema([pa.BATCH, None, 2], "float32", minimum=[0, 1], maximum=5)
    return {
        **saved(backend),
        "variable": pa.variable([1.5], name="v", trainable=False, backend=backend),
        "mapped": nest.map(lambda _: "filled", Net(backend)),
        "bare": [pa.Module("bare"), pa.Object()],
        "classes": [pa.Variable, pa.Module, pa.StochasticModule, pa.Schema, nest.Structure],
        "functions": [pa.convert, pa.to_device, pa.assign, pa.partition, pa.variable, pa.jit],
        "schema": schema,
        "schemas": pa.NestSchema({"z": Step(schema, None), "a": Table(x=schema)}),
        "structure": nest.structure(structured(backend)),
        "params": params.get_parameters(Pendulum(2.0)),
    }


def public_members():
    """Each public class and function, which a pickle names by the module that defines it."""
    members = [getattr(module, name) for module in (pa, nest, params) for name in module.__all__]
    return {member.__qualname__: member for member in members if callable(member)}


def others():
    try:
        pa.VariableSchema([2], "float32").validate(np.zeros(3, np.float32))
    except pa.SchemaError as error:
        caught = error
    x = np.float32([1, 2])
    return {
        "error": caught,
        "unravels": [nest.ravel(tree)[1] for tree in ({"x": x}, {"x": x, "name": "a"})],
        "members": public_members(),
    }


def write(folder):
    for backend in ("numpy", "tensorflow", "jax", "torch"):
        (folder / f"{backend}.pickle").write_bytes(pickle.dumps(pickled(backend)))
    (folder / "others.pickle").write_bytes(pickle.dumps(others()))
    pa.save(folder / "checkpoint.safetensors", saved("numpy"))


if __name__ == "__main__":
    import samples  # So that the files name this module, not `__main__`.

    samples.write(Path(sys.argv[1]))
