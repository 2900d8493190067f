"""Puts Modules and traced functions among torch's own tools."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from polyarray.backend import Guest, Hosting, Program
from polyarray_torch._adapter import Adapter
from polyarray_torch._models import TorchModels


class TorchHosting(Hosting):
    models = TorchModels()

    def adapt(self, guest: Guest) -> Any:
        return Adapter(guest)

    def export(self, program: Program) -> Callable[[Path], object]:
        from polyarray_torch._export import archive  # Imports SymPy, which is slow.

        return archive(program)
