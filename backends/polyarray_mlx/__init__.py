"""The MLX backend."""

from polyarray_mlx._backend import MlxBackend

__all__ = ["MlxBackend"]
