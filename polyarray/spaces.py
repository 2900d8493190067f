"""Spaces."""

__all__: list[str] = []
