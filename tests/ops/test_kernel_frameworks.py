"""The cases that one framework's kernel lacks, or gets wrong."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from ops.calls import DIFFERENTIABLE, WINDOWS, Loss, assert_close, calls
from support import host

import polyarray as pa
from polyarray import nest, ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_torchs_attention_has_every_derivative_inside_a_compiled_function():
    loss = Loss(calls("attention", 1)[0])

    def looped(at):
        return pa.scan(lambda total, row: (total + loss(row), None), 0.0, nest.stack([at]))[0]

    def derivatives(at):
        rows = pa.jacobian(lambda at: loss(at)[None])(at)
        slopes = [pa.jvp(fn, (at,), (loss.direction,))[1] for fn in (loss, looped)]
        return [*slopes, loss.projected(nest.unstack(rows)[0])], pa.vmap(looped)(nest.stack([at]))

    slopes, mapped = pa.jit(derivatives, fuse=False)(pa.convert(loss.at, "torch"))
    assert_close(mapped[0], np.asarray(loss.along(0)), slack=10)
    for slope in slopes:
        loss.check_slope(slope)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_torchs_own_forward_mode_and_double_backward_work(name):
    loss = Loss(calls(name, 1)[0])
    at, direction = pa.convert([loss.at, loss.direction], "torch")
    loss.check_slope(torch.func.jvp(loss, (at,), (direction,))[1])

    def slope(y):
        gradients = torch.autograd.grad(y, list(at.values()), create_graph=True)
        return loss.projected(dict(zip(at, gradients)))

    loss.check_curvature(slope(slope(loss(nest.map(torch.Tensor.requires_grad_, at)))))


def test_torchs_autocast_reaches_attention_and_both_of_its_gradients():
    x = torch.linspace(-1, 1, 24).reshape(1, 3, 2, 4).requires_grad_()
    (expected,) = torch.autograd.grad(ops.attention(x, x, x).sum(), x)
    for create_graph in (False, True):
        with torch.autocast("cpu"):
            y = ops.attention(x, x, x)
        assert y.dtype == torch.bfloat16
        (found,) = torch.autograd.grad(y.sum(), x, create_graph=create_graph)
        assert_close(found, host(expected), slack=2000)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_cores_versions_have_the_right_gradients_for_a_plugin(name, monkeypatch):
    monkeypatch.setattr(pa.get_backend("torch"), "kernels", None)
    for loss in map(Loss, calls(name, 7 if name in (*WINDOWS, "einsum") else 3)):
        loss.check_slope(loss.projected(host(pa.grad(loss)(pa.convert(loss.at, "torch")))))


def test_a_trace_of_a_map_serves_an_empty_batch_on_tensorflow():
    rows, kernel = pa.VariableSchema([pa.BATCH, 1, 4, 4, 2], "float32"), np.ones((2, 2, 2, 3), "f")
    traced = pa.trace(pa.vmap(lambda x: ops.conv(x, kernel)), rows, backend="tensorflow")
    assert_close(traced(np.ones((0, 1, 4, 4, 2), "f")), np.ones((0, 1, 3, 3, 3)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_k_beyond_an_open_size_is_an_error_on_tensorflow(dtype):
    traced = pa.trace(lambda x: ops.top_k(x, 2), pa.VariableSchema(["n"], dtype), backend="tf")
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced(np.ones(1, dtype))


def test_a_sharded_batch_meets_numpy_operands():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("batch",))
    for name in ("conv", "layer_norm", "attention"):
        (call, *_) = calls(name, 1)
        first, arrays = call.batched[0], call.native("numpy")
        sharded = jax.device_put(arrays[first], jax.NamedSharding(mesh, jax.P("batch")))
        call.check(call(arrays | {first: sharded}), arrays)


def test_results_stay_on_the_device_of_the_operands():
    for name in ("one_hot", "pad", "attention", "conv", "layer_norm", "top_k", "softmax"):
        (call, *_) = calls(name, 1)
        for framework, device in (("jax", "cpu:2"), ("torch", "meta:0")):
            first, arrays = call.batched[0], call.native("numpy")
            arrays[first] = pa.convert(arrays[first], framework, device=device)
            assert {pa.device_of(y) for y in nest.leaves(call(arrays))} == {device}, call
