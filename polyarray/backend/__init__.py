"""The interfaces that a backend implements, and everything that concerns a single array."""

from polyarray.backend._interface import (
    Array,
    Backend,
    DType,
    FlatFunction,
    Flatten,
    ForeignCall,
    HostArray,
    Nest,
    Spec,
    Unflatten,
)

__all__ = [
    "Array",
    "Backend",
    "DType",
    "FlatFunction",
    "Flatten",
    "ForeignCall",
    "HostArray",
    "Nest",
    "Spec",
    "Unflatten",
]
