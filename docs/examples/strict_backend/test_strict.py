import polyarray as pa
from polyarray.testing import BackendContract


class TestStrict(BackendContract):
    backend_name = "array_api_strict"


def test_it_is_selected_by_the_environment():
    """Run with POLYARRAY_BACKEND=array_api_strict."""
    assert type(pa.variable([1.0]).value).__module__.startswith("array_api_strict")
