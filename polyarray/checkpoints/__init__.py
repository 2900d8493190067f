"""Saves a nest as one safetensors file, and loads it on any backend."""

from polyarray.checkpoints._load import load, load_as as load_as
from polyarray.checkpoints._save import save

__all__ = ["load", "save"]
