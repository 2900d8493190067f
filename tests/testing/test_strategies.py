import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import polyarray as pa
from polyarray import nest, testing


@hypothesis.given(testing.schemas(), st.data())
def test_values_fit_their_schema(schema, data):
    sizes = schema.validate(data.draw(testing.values(schema, batch=5)))
    assert sizes.get("batch", 5) == 5


def test_values_keep_to_bounds_and_land_in_the_backend(backend):
    step = {"x": pa.VariableSchema([None, 2], "float32", minimum=[0, 1], maximum=2), "h": None}

    @hypothesis.settings(max_examples=20)
    @hypothesis.given(testing.values(step, backend=backend))
    def check(value):
        assert pa.NestSchema(step).matches(value, check_bounds=True)
        assert pa.backend_of(value).name == backend

    check()


def test_the_awkward_cases_are_drawn():
    floats = testing.values(pa.VariableSchema([pa.BATCH], "float32"))
    assert hypothesis.find(floats, lambda x: np.isnan(x).any()).shape == (1,)
    assert hypothesis.find(floats, lambda x: x.size == 0).shape == (0,)
    deep = hypothesis.find(
        testing.nests(st.just(0)), lambda x: any(len(p) > 1 for p, _ in nest.flatten_with_paths(x))
    )
    assert set(nest.leaves(deep)) == {0}


def test_a_misspelt_known_failure_is_refused():
    with pytest.raises(ValueError, match="test_nothing"):
        type("Mine", (testing.BackendContract,), {"known_failures": ["test_nothing"]})
