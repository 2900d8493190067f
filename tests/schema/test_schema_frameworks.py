"""Placeholders that the frameworks accept, and validation under their traces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from support import f32, native_jit, plain

import polyarray as pa
from polyarray import BATCH, NestSchema, VariableSchema as Array

STEP = NestSchema({"obs": Array([3], "float32"), "the reward": Array([], "float32")})
STEPS = STEP.batched(BATCH)


def total(step):
    return step["obs"][:, 0] + step["the reward"]


def test_a_session_feeds_the_placeholders_of_a_graph():
    with tf.Graph().as_default():
        inputs = STEPS.placeholder(name="_my input", backend="tf")
        weight = Array([], "float32").variable(initializer=2, backend="tf")
        with tf.compat.v1.Session() as session:
            session.run(weight.value.initializer)
            feed = {inputs["obs"]: f32(2, 3) + 1, inputs["the reward"]: [1, 2]}
            assert session.run(total(inputs) * weight.value, feed).tolist() == [4, 6]


def test_tensor_specs_are_an_input_signature():
    seen = []

    @tf.function(input_signature=[STEPS.placeholder(backend="tf")])
    def checked(step):
        seen.append(STEPS.validate(step, batch=None))
        with pytest.raises(pa.SchemaError, match=r"found float32\[None, 2\]"):
            STEPS.validate({**step, "obs": step["obs"][:, :2]})
        return total(step)

    assert [len(checked(STEPS.np_zeros(batch=size))) for size in (2, 5)] == [2, 5]
    assert seen == [{"batch": None}]


@pytest.mark.parametrize("name", [BATCH, "max", "_", "größe"])
def test_jax_exports_with_placeholders_that_were_made_apart(name):
    schema = STEP.batched(name)
    specs = {key: schema[key].placeholder(backend="jax") for key in schema}

    def checked(step):
        assert schema.validate(step)[name] == step["obs"].shape[0]
        assert not Array([name, 4], "float32").matches(step["obs"])
        return total(step)

    assert schema["the reward"].matches(jax.eval_shape(checked, specs))
    exported = jax.export.export(jax.jit(checked))(specs)
    assert exported.call(schema.zeros(backend="jax", **{name: 5})).shape == (5,)


def test_torch_operations_run_on_placeholders():
    fixed = STEPS.placeholder(backend="torch", batch=4)
    assert (total(fixed).shape, total(fixed).is_meta) == ((4,), True)
    step = {key: STEPS[key].placeholder(backend="torch") for key in STEPS}
    result = torch.nn.Linear(3, 7)(step["obs"]) * total(step)[:, None]
    assert isinstance(result.shape[0], torch.SymInt)
    assert Array([BATCH, 7], "float32").matches(result)
    step["obs"] + torch.zeros(5, 3)  # This settles batch as 5, for these placeholders alone.
    assert STEPS.placeholder(backend="torch")["obs"].shape[0].node.expr.is_Symbol


def test_validation_traces_and_still_checks_known_sizes(framework):
    def checked(step):
        sizes = STEP.batched(BATCH).validate(step)
        pa.validate_trajectory(step, STEP.tree, num_outer_dims=1)
        assert STEPS.matches({**step, "more": 1}, allow_extra_fields=True)
        assert not STEP.matches(step)
        return total(STEPS.cast(step)) + sizes["batch"]

    compiled = native_jit(framework, checked)
    for size in (2, 3, 4):
        assert plain(compiled(STEPS.zeros(batch=size, backend=framework))) == [size] * size
    # torch.compile raises an error of its own, which quotes this one.
    error = Exception if framework == "torch" else pa.SchemaError
    for key, text in [("the reward", r"batch is \w+ here"), ("the rewart", "a misspelling")]:
        with pytest.raises(error, match=text):
            compiled(pa.convert({"obs": f32(2, 3), key: f32(3)}, framework))


def test_validation_reads_no_data():
    schema = Array([BATCH], "float32", minimum=0)
    assert schema.validate(torch.empty(10**12, device="meta")) == {"batch": 10**12}
    with jax.transfer_guard("disallow"):
        assert not schema.matches(jax.random.key(jax.device_put(np.int32(0))))
    with pytest.raises(pa.BackendError, match="check_bounds needs values"):
        jax.jit(lambda x: schema.validate(x, check_bounds=True))(jnp.ones(2))


def test_cast_keeps_the_gradient_within_a_framework(framework):
    def loss(x):
        return Array([], "float32").cast(x) * 3

    assert plain(pa.grad(loss)(pa.convert(np.float16(1), framework))) == 3
