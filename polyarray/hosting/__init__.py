"""Puts a Module inside the frameworks' own models."""

from polyarray.hosting._adapters import as_keras as as_keras, as_native as as_native
