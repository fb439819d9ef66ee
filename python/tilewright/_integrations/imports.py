"""Extends optional libraries without importing them, which takes seconds."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(
        self, wants: Callable[[str], bool], callback: Callable[[ModuleType], None]
    ) -> None:
        self._wants = wants
        self._callback = callback
        self._sought: set[str] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._wants(fullname) or fullname in self._sought:
            return None
        self._sought.add(fullname)
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._sought.discard(fullname)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_report(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == fullname:  # a loader may serve many modules
                self._callback(module)

        spec.loader.exec_module = execute_and_report  # type: ignore[method-assign]
        return spec


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls `callback` with the module: now if it is loaded, and otherwise once it is."""
    if module := sys.modules.get(name):
        callback(module)
    else:
        sys.meta_path.insert(0, _Watcher(name.__eq__, callback))


def whenever_imported(packages: tuple[str, ...], callback: Callable[[ModuleType], None]) -> None:
    """Calls `callback` with each module whose name starts so, now or once it is loaded."""
    for name, module in list(sys.modules.items()):
        if name.startswith(packages) and module is not None:
            callback(module)
    sys.meta_path.insert(0, _Watcher(lambda name: name.startswith(packages), callback))
