"""Hypothesis strategies, and the conformance suite for backends. Needs the `testing` extra."""

try:
    import pytest
except ImportError as error:
    raise ImportError("polyarray.testing needs `pip install pytest hypothesis`") from error

pytest.register_assert_rewrite(
    "polyarray.testing._laws",
    "polyarray.testing._array_laws",
    "polyarray.testing._data_laws",
    "polyarray.testing._kernel_laws",
    "polyarray.testing._key_laws",
    "polyarray.testing._loop_laws",
    "polyarray.testing._model_laws",
    "polyarray.testing._row_laws",
    "polyarray.testing._transform_laws",
)

from polyarray.testing._contract import BackendContract  # noqa: E402
from polyarray.testing._strategies import dtypes, nests, schemas, values  # noqa: E402

__all__ = ["BackendContract", "dtypes", "nests", "schemas", "values"]
