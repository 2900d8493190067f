from support import BACKENDS

from polyarray.testing import BackendContract

for name in BACKENDS:
    globals()[f"Test_{name}"] = type(f"Test_{name}", (BackendContract,), {"backend_name": name})
