"""Puts traced functions among JAX's own tools, to which a Module is already a pytree."""

from collections.abc import Callable
from pathlib import Path

import jax
from jax import export

from polyarray.backend import Hosting, Program
from polyarray_jax._foreign import exporting
from polyarray_jax._models import JaxModels
from polyarray_jax._placeholders import placeholder


class JaxHosting(Hosting):
    models = JaxModels()

    def export(self, program: Program) -> Callable[[Path], object]:
        platforms = sorted({"cpu", export.default_export_platform()})
        arguments = program.arguments([placeholder(spec) for spec in program.specs])
        token = exporting.set(True)
        try:
            exported = export.export(jax.jit(program.fn), platforms=platforms)(*arguments)
        finally:
            exporting.reset(token)
        content = exported.serialize()
        return lambda path: path.write_bytes(content)
