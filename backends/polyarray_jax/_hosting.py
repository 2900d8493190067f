"""Puts traced functions among JAX's own tools, to which a Module is already a pytree."""

from collections.abc import Callable
from pathlib import Path

from polyarray.backend import Hosting, Program
from polyarray_jax._export import exported
from polyarray_jax._models import JaxModels
from polyarray_jax._placeholders import placeholder


class JaxHosting(Hosting):
    models = JaxModels()

    def export(self, program: Program) -> Callable[[Path], object]:
        arguments = program.arguments([placeholder(spec) for spec in program.specs])
        content = exported(program.fn, *arguments).serialize()
        return lambda path: path.write_bytes(content)
