"""Descriptions of arrays and of nests of arrays."""

from polyarray.schema._base import Schema
from polyarray.schema._dimensions import BATCH, TIMESTEPS
from polyarray.schema._infer import from_space, schema_of
from polyarray.schema._schemas import NestSchema, VariableSchema
from polyarray.schema._trajectory import validate_trajectory

__all__ = [
    "BATCH",
    "TIMESTEPS",
    "NestSchema",
    "Schema",
    "VariableSchema",
    "from_space",
    "schema_of",
    "validate_trajectory",
]
