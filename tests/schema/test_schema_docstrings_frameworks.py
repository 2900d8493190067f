"""Every public method of a schema describes its arguments, and has an example that runs."""

import doctest
import inspect

import numpy as np
import pytest

import polyarray as pa

METHODS = [
    member
    for cls in (pa.Schema, pa.VariableSchema, pa.NestSchema)
    for name, member in vars(cls).items()
    if inspect.isfunction(member) and (name in ("__getitem__", "__iter__") or name[0] != "_")
]


@pytest.mark.parametrize("method", [*METHODS, pa.NestSchema.tree.fget], ids=lambda x: x.__name__)
def test_a_method_has_its_arguments_and_an_example_that_runs(method):
    text = inspect.getdoc(method)
    if not method.__name__.startswith("_"):
        assert all(f"{name}: " in text for name in list(inspect.signature(method).parameters)[1:])
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "pa": pa}, method.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, bool(attempted)) == (0, True)
