"""Import of a user's function without persistent changes to `sys.path`."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from robustify.errors import UsageError
from robustify.victims.hub import summarize_error


class ImportScope:
    """Make the modules in `directory` importable only while the user's code runs.

    They are removed from `sys.modules` between calls, so two models can each have a `helpers.py`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._modules: dict[str, ModuleType] = {}
        self._preloaded_names = frozenset(sys.modules)

    @contextmanager
    def activate_scope(self) -> Iterator[None]:
        """Add the directory and its imported modules to the import system for one block."""
        path_entry = str(self.directory)
        if path_entry in sys.path:
            yield
            return
        shadowed_modules = {
            name: sys.modules[name] for name in self._modules if name in sys.modules
        }
        sys.modules.update(self._modules)
        module_count = len(sys.modules)
        sys.path.append(path_entry)  # last, so that the user's files shadow no library
        try:
            yield
        finally:
            if len(sys.modules) != module_count:
                self._collect_local_modules()
            while path_entry in sys.path:  # the user's file may have inserted it too
                sys.path.remove(path_entry)
            for name in self._modules:
                sys.modules.pop(name, None)
            sys.modules.update(shadowed_modules)

    def _collect_local_modules(self) -> None:
        modules = dict(sys.modules)
        local_packages = {
            name
            for name in modules.keys() - self._preloaded_names
            if "." not in name and self._is_local(modules[name])
        }
        self._modules |= {
            name: module
            for name, module in modules.items()
            if name.partition(".")[0] in local_packages
        }

    def _is_local(self, module: ModuleType) -> bool:
        spec = getattr(module, "__spec__", None)
        locations = (spec.submodule_search_locations or [spec.origin]) if spec else ()
        return any(location and Path(location).parent == self.directory for location in locations)


def import_function(source: str) -> Callable[[Any], Any]:
    """Import the function `source`, whose module can import its sibling files, also lazily.

    Args:
        source: `FILE.py:FUNCTION`, or `MODULE:FUNCTION` for an installed module or one in the
            working directory.

    Returns:
        A wrapper that calls the function inside its `ImportScope`.

    Raises:
        UsageError: The import fails, or `source` is not callable.
    """
    location, _, name = source.rpartition(":")
    is_file = location.endswith(".py")
    scope = ImportScope(Path(location).parent if is_file else Path.cwd())
    try:
        with scope.activate_scope():
            module = _import_file(Path(location)) if is_file else importlib.import_module(location)
            function = attrgetter(name)(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"model={source} did not load: {summarize_error(error)}") from error
    if not callable(function):
        raise UsageError(f"model={source} is a {type(function).__name__}, not a function.")

    def call_in_scope(batch: Any) -> Any:
        with scope.activate_scope():
            return function(batch)

    return call_in_scope


def _import_file(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_deployed_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
