import collections
import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support import f32

import polyarray as pa
from polyarray import BATCH, TIMESTEPS, NestSchema, VariableSchema as Array, nest, testing

ROW = Array([BATCH], "float32")
STEP = NestSchema({"obs": Array([3], "float32"), "reward": Array([], "float32")})
STEPS = STEP.batched(BATCH, TIMESTEPS)


def problems(schema, value, **options):
    assert not schema.matches(value, **options)
    with pytest.raises(pa.SchemaError) as caught:
        schema.validate(value, **options)
    return dict(caught.value.problems)


@given(testing.schemas(), st.data())
def test_a_value_that_fits_passes_and_one_changed_leaf_is_the_one_problem(schema, data):
    value = data.draw(testing.values(schema))
    assert schema.validate(value) == schema.validate(value, check_bounds=True)
    if pairs := nest.flatten_with_paths(value):
        chosen = data.draw(st.sampled_from([path for path, _ in pairs]))
        change = data.draw(st.sampled_from([lambda x: x[None], lambda x: x.astype(object), str]))
        broken = nest.map_with_path(lambda path, x: change(x) if path == chosen else x, value)
        assert list(problems(schema, broken)) == [chosen]


def test_one_error_lists_every_problem_and_nothing_else(backend):
    row = Array([BATCH, TIMESTEPS], "float32")
    schema = NestSchema({"action": row, "obs": {"pos": STEPS["obs"]}, "reward": row})
    value = {"action": f32(32, 10), "obs": {"pos": f32(32, 10, 1, 3)}, "reward": f32(32, 9)}
    with pytest.raises(pa.SchemaError) as caught:
        schema.validate(pa.convert(value, backend))
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error).splitlines() == [
        "2 problems in value",
        "  obs.pos   expected float32[batch=32, timesteps=10, 3], found float32[32, 10, 1, 3] "
        "(one axis too many)",
        "  reward    timesteps is 9 here, but 10 at action",
    ]
    assert [problem.path for problem in error.problems] == [("obs", "pos"), ("reward",)]


def test_a_rank_and_a_dtype_are_two_problems(backend):
    value = {"obs": pa.convert(f32(4, 5, 1, 3), backend), "reward": np.zeros((4, 5))}
    assert list(problems(STEPS, value)) == [("obs",), ("reward",)]


@pytest.mark.parametrize("size", [3, 1])
def test_nothing_broadcasts(backend, size):
    value = pa.convert({"v": f32(size), "ret": f32(size, 1)}, backend)
    assert problems(NestSchema({"v": ROW, "ret": ROW}), value) == {
        ("ret",): f"expected float32[batch={size}], found float32[{size}, 1] (one axis too many)"
    }


def test_the_odd_leaf_out_takes_the_blame():
    found = problems(NestSchema([ROW] * 3), [f32(4), f32(6), f32(6)])
    assert found == {(0,): "batch is 4 here, but 6 at [1]"}


@pytest.mark.parametrize(
    ("schema", "value", "dims", "words"),
    [
        (STEP["obs"], f32(8, 3), {}, "an extra outer axis? schema.batched adds one"),
        (STEPS["obs"], f32(8, 3), {}, "one axis too few: missing outer batch?"),
        (STEPS["obs"], f32(8, 3), {"batch": 8}, "missing outer timesteps?"),
        (STEPS["obs"], f32(3), {}, "2 axes too few: missing outer batch and timesteps?"),
        (
            STEPS["obs"],
            f32(5, 8, 3),
            {"batch": 8, "timesteps": 5},
            "batch and timesteps look swapped",
        ),
        (STEPS, {"obs": f32(8, 5, 3), "reward": f32(5, 8)}, {}, "batch and timesteps look swapped"),
        (
            STEPS["obs"],
            f32(8, 4, 3),
            {"timesteps": 5},
            "4 here, but 5 was asked for (wrong sequence",
        ),
        (STEP, {"obs": f32(3), "rewrad": f32()}, {}, "missing (is 'rewrad' a misspelling of it?)"),
        (STEP, [STEP.np_zeros()], {}, "found a list (a list of steps? nest.stack"),
        (STEP, {"obs": [0.0] * 3, "reward": 0.0}, {}, "expected float32[3], found a list"),
        (STEP, {"obs": None, "reward": 0.0}, {}, "expected float32[3], found None"),
        (NestSchema((ROW, ROW)), (f32(1),), {}, "expected a tuple of length 2, found 1"),
        (NestSchema([None]), [f32(1)], {}, "expected None, found float32[1]"),
        (ROW, f32(1), {"batch": 0}, "batch is 1 here, but 0 was asked for"),
        (Array(["n", "n"], "float32"), f32(2, 3), {}, "n is 3 here, but 2"),
    ],
)
def test_the_likely_cause_is_named(schema, value, dims, words):
    assert words in next(iter(problems(schema, value, **dims).values()))


def test_thousands_of_problems_make_a_short_message():
    schema = NestSchema({f"key{n}": ROW for n in range(3000)})
    with pytest.raises(pa.SchemaError) as caught:
        schema.validate({f"kye{n}": f32(1) for n in range(3000)})
    assert len(caught.value.problems) == 6000
    assert len(str(caught.value)) < 1000
    assert str(caught.value).endswith("... and 5988 more")


def test_extra_fields_are_allowed_on_request_and_any_mapping_will_do():
    value = collections.OrderedDict(reward=0.5, info={"a": "b"}, obs=pa.variable(f32(3)))
    assert problems(STEP, value) == {("info",): "not in the schema"}
    assert STEP.validate(value, allow_extra_fields=True) == {}


def test_a_python_number_passes_as_a_scalar_of_its_kind():
    kinds = {"bool": True, "uint8": 1, "bfloat16": 1.0, "float32": 1.0, "complex64": 1j}
    for dtype, right in kinds.items():
        for number in (True, 1, 1.0, 1j):
            assert Array([], dtype).matches(number) == (type(number) is type(right))
        assert Array([], dtype).validate(right) == {}
    assert not Array([], "float32").matches(np.float64(1))
    assert not Array([1], "float32").matches(1.0)


def test_a_64_bit_schema_accepts_only_what_the_backend_narrows_it_to(backend):
    assert Array([1], "int64").matches(pa.convert(np.ones(1, np.int32), backend)) == (
        backend == "jax"
    )


def test_bounds_are_read_only_on_request(backend):
    schema = NestSchema({"a": Array([3], "float64", minimum=0.1, maximum=[1, 2, 3])})
    assert schema.matches(pa.convert({"a": np.array([0.1, 2, 3])}, backend), check_bounds=True)
    value = pa.convert({"a": np.array([0, 2.5, np.nan])}, backend)
    assert schema.matches(value)
    assert problems(schema, value, check_bounds=True) == {
        (
            "a",
        ): "1 of 3 values NaN; 1 of 3 values below the minimum 0.1; 1 of 3 values above the maximum"
    }


def test_a_trajectory_is_checked_against_one_step(backend):
    batch = pa.convert({"obs": f32(8, 5, 3), "reward": f32(8, 5), "extra": f32(1)}, backend)
    assert pa.validate_trajectory(batch, STEP.tree, np.int64(5)) == {"batch": 8, "timesteps": 5}
    with pytest.raises(pa.SchemaError, match="wrong sequence length"):
        pa.validate_trajectory(batch, STEP, sequence_length=4)
    with pytest.raises(pa.SchemaError, match="fits num_outer_dims=2"):
        pa.validate_trajectory(batch, STEP, num_outer_dims=1)
    flat = STEP.batched(8).zeros(backend=backend)
    assert pa.validate_trajectory(flat, STEP, sequence_length=4, num_outer_dims=1) == {"batch": 8}
    with pytest.raises(pa.SchemaError, match="fits num_outer_dims=1") as caught:
        pa.validate_trajectory(flat, STEP)
    assert len(caught.value.problems) == 2
    with pytest.raises(pa.SchemaError, match="1 or 2"):
        pa.validate_trajectory(flat, STEP, num_outer_dims=3)
