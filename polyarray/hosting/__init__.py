"""Puts Modules and traced functions among the frameworks' own tools."""

as_keras = as_native = export = freeze = unfreeze = None
