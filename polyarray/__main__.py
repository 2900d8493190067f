"""`python -m polyarray` shows the backends, their devices, the default and the accelerator."""

import argparse
import sys

import polyarray
from polyarray._errors import BackendError
from polyarray._tree import accelerator_status
from polyarray.backend import (
    available_backends,
    from_environment,
    get_backend,
    known_names,
    load_backend,
)


def _row(name: str) -> tuple[str, str, str]:
    if name not in available_backends():
        return name, "-", f"not installed; run `pip install {name}`"
    try:
        devices = ", ".join(load_backend(name).devices())
    except Exception as error:  # One broken framework must not hide the others.
        return name, "-", str(error).partition("\n")[0]
    return name, str(getattr(sys.modules.get(name), "__version__", "?")), devices


def main() -> int:
    argparse.ArgumentParser(prog="python -m polyarray", description=__doc__).parse_args()
    rows = [("backend", "version", "devices"), *map(_row, known_names())]
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    print(f"polyarray {polyarray.__version__}\n")
    for name, version, devices in rows:
        print(f"{name:{widths[0]}}  {version:{widths[1]}}  {devices}")
    print(f"\naccelerator: {accelerator_status}")
    try:
        default = get_backend().name
    except BackendError as error:
        print(f"default: none, because {error}")
        return 1
    named = from_environment()
    reason = f"POLYARRAY_BACKEND={named}" if named else "POLYARRAY_BACKEND is not set"
    print(f"default: {default}, because {reason}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
