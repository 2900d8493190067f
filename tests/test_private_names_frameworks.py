"""Each backend reaches its framework's private names through one file, and they are all there."""

import importlib
import importlib.util
import pkgutil
import types
from pathlib import Path

import pytest
from private_names import found_in
from support import FRAMEWORKS

PACKAGES = {"jax": "polyarray_jax", "tensorflow": "polyarray_tf", "torch": "polyarray_torch"}


def folder(package):
    """Find it without importing it, which fails if a name has gone."""
    return Path(importlib.util.find_spec(package).origin).parent


def _tf():
    return importlib.import_module("tensorflow")


def _torch():
    return importlib.import_module("torch")


def _torch_model():
    """Give the steps in the keys of a compiled model's state, as attributes."""
    stateful = type("Stateful", (_torch().nn.Module,), {"get_extra_state": lambda self: 0})
    [key] = _torch().compile(stateful(), backend="eager").state_dict()
    return types.SimpleNamespace(**dict.fromkeys(key.split(".")))


def _concrete():
    return _tf().function(lambda: 0.0, autograph=False).get_concrete_function()


def _tensor_class():
    return type("Custom", (_torch().Tensor,), {})


HOLDERS = {
    "jax": {
        "aval": lambda: importlib.import_module("jax").numpy.ones(1),
        "from_iter": lambda: pkgutil.resolve_name("jax._src.tree_util._registry")[list],
    },
    "tensorflow": {
        "_cached_function_pairs": lambda: _concrete()._delayed_rewrite_functions,
        "_call_flat": _concrete,
        "_create_op_helper": lambda: _tf().Graph,
        "_delayed_rewrite_functions": _concrete,
        "_flatten": lambda: _tf().Module,
        "_numpy": lambda: _tf().ones(1),
        "_serialize_to_tensors": lambda: _tf().Module,
        "_trackable_children": lambda: _tf().Module,
        "_trainable": lambda: _tf().Variable(0.0),
        "call_flat": lambda: _concrete().inference_fn,
    },
    "torch": {
        **dict.fromkeys(
            ["_apply", "_buffers", "_modules", "_parameters"], lambda: _torch().nn.Module()
        ),
        **dict.fromkeys(["_extra_state", "_orig_mod"], _torch_model),
        **dict.fromkeys(["_backward_hooks", "_is_view", "_version"], lambda: _torch().ones(1)),
        "_current_level": lambda: _torch().autograd.forward_ad,
        "_dynamo_marked_constant": lambda: _torch().compiler.assume_constant_result(lambda: 0),
        "_execution_engine": lambda: _torch().autograd.Variable,
        "_foreach_copy_": _torch,
        "_is_param": lambda: _torch().nn.Parameter(_torch().ones(1).as_subclass(_tensor_class())),
        "_pop_mode_temporarily": lambda: _torch().overrides,
        "_schema": lambda: _torch().ops.aten.add.Tensor,
        "_unsafe_view": lambda: _torch().ops.aten,
    },
}
"""For each private attribute, makes an object that must have it."""

BEFORE_IS_TREE_NODE = {"from_iter", "jax._src.tree_util._registry"}
"""A JAX that has public ways to these needs those instead."""

NAMES = [
    (framework, name)
    for framework, package in PACKAGES.items()
    if framework in FRAMEWORKS
    for name in sorted(found_in(folder(package)))
]


@pytest.mark.parametrize(("owner", "name"), NAMES)
def test_the_framework_still_has_the_private_name(owner, name):
    if name in BEFORE_IS_TREE_NODE and hasattr(
        pkgutil.resolve_name("jax.tree_util"), "is_tree_node"
    ):
        assert pkgutil.resolve_name("jax.tree_util.PyTreeDef.from_node_data_and_children")
    elif "." in name:
        assert pkgutil.resolve_name(name) is not None
    else:
        assert hasattr(HOLDERS[owner][name](), name), f"{owner} no longer has {name}"


@pytest.mark.parametrize(
    "package", [*PACKAGES.values(), "polyarray_keras", "polyarray_mlx", "polyarray_numpy"]
)
def test_private_names_are_in_one_file(package):
    elsewhere = {name: files - {"_private.py"} for name, files in found_in(folder(package)).items()}
    assert {name: files for name, files in elsewhere.items() if files} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from jax._src import core\ncore.trace_ctx", "jax._src.core.trace_ctx"),
        ("import jax\njax._src.core.trace_ctx", "jax._src.core.trace_ctx"),
        ("from tensorflow.python.eager import record", "tensorflow.python.eager.record"),
        ("import tensorflow as tf\ntf.__internal__.nest", "tensorflow.__internal__.nest"),
        ("tensor._numpy().sum()", "_numpy"),
        ("getattr(tensor, '_numpy')", "_numpy"),
        ("import keras\nclass Own(keras.Layer):\n    def _lock(self): ...", "_lock"),
        ("array.aval", "aval"),
    ],
)
def test_each_way_to_reach_a_private_name_is_seen(tmp_path, source, name):
    ours = "class Ours:\n    def _step(self, other):\n        other._step()\n"
    (tmp_path / "file.py").write_text(ours + source)
    assert found_in(tmp_path) == {name: {"file.py"}}
