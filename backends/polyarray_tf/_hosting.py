"""Puts Modules and traced functions among TensorFlow's own tools."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from polyarray.backend import Guest, Hosting, Program
from polyarray_tf._adapter import Adapter
from polyarray_tf._export import saved_model
from polyarray_tf._models import TensorFlowModels


class TensorFlowHosting(Hosting):
    models = TensorFlowModels()
    folder_mark = "saved_model.pb"

    def adapt(self, guest: Guest) -> Any:
        return Adapter(guest)

    def export(self, program: Program) -> Callable[[Path], object]:
        return saved_model(program)
