"""The PyTorch backend."""

from polyarray_torch._backend import TorchBackend

__all__ = ["TorchBackend"]
