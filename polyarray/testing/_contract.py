"""The class that a backend's author subclasses."""

from collections.abc import Collection, Mapping
from typing import Any

import pytest

from polyarray.testing._array_laws import ArrayLaws
from polyarray.testing._data_laws import DataLaws
from polyarray.testing._kernel_laws import KernelLaws
from polyarray.testing._key_laws import KeyLaws
from polyarray.testing._loop_laws import LoopLaws
from polyarray.testing._model_laws import ModelLaws
from polyarray.testing._row_laws import RowLaws
from polyarray.testing._transform_laws import TransformLaws


class BackendContract(
    ArrayLaws, DataLaws, KernelLaws, KeyLaws, LoopLaws, ModelLaws, RowLaws, TransformLaws
):
    """The laws that every backend keeps. Subclass it, set `backend_name`, and run pytest.

    A law is skipped only for an optional part whose method the backend doesn't override.
    Override `make_model` to run the laws for the framework's own models.

    >>> class TestMine(testing.BackendContract):
    ...     backend_name = "numpy"
    ...     known_failures = {"test_vmap_is_a_loop_and_a_stack": "not written yet"}
    """

    known_failures: Collection[str] = ()
    """The names of laws that must fail, or a dict from such names to reasons."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if unknown := [name for name in cls.known_failures if not hasattr(cls, name)]:
            raise ValueError(f"known_failures names no such laws: {unknown}")

    @pytest.fixture(autouse=True)
    def _load_and_expect_failures(self, request: pytest.FixtureRequest) -> None:
        self.backend  # noqa: B018 (A wrong name must not pass for a known failure.)
        name, failures = request.function.__name__, self.known_failures
        if name in failures:
            reason = failures[name] if isinstance(failures, Mapping) else "a known failure"
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
