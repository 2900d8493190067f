"""Only tox's `full` environment installs MLX, and so only that collects these tests."""

from importlib import metadata

# An import would prove nothing, since this folder passes for a namespace package of that name.
if not list(metadata.distributions(name="mlx")):
    collect_ignore_glob = ["test_*.py"]
