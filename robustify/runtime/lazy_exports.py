"""Package exports that are imported on first access, so that `--help` does not import torch."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any


def create_lazy_getattr(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Create a module-level `__getattr__` that imports each export on first access.

    Args:
        package: The `__name__` of the exporting package.
        modules: For each exported name, the module that defines it, relative to `package`.

    Returns:
        The function to assign to the package's `__getattr__`.
    """

    def import_export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(f"{package}.{modules[name]}:{name}")

    return import_export
