import mlx.nn

from polyarray.testing import BackendContract


class TestMlx(BackendContract):
    backend_name = "mlx"

    def make_model(self):
        return mlx.nn.Sequential(mlx.nn.Linear(2, 3), mlx.nn.ReLU(), mlx.nn.Linear(3, 1))
