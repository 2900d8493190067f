"""The TensorFlow backend."""

from polyarray_tf._backend import TensorFlowBackend

__all__ = ["TensorFlowBackend"]
