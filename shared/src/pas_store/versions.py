"""The versions that every representation and result records."""

import platform
from importlib.metadata import version

RELEASE = "0.1.0"


def get_versions(*libraries: str) -> dict[str, str]:
    """Return the versions of PAS, Python, NumPy, zarr and each of `libraries`."""
    library_versions = {name: version(name) for name in ("numpy", "zarr", *libraries)}
    return {"pas": RELEASE, "python": platform.python_version(), **library_versions}
