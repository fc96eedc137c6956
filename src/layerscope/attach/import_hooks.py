"""Acts on a module once the program has imported it, and never imports it first."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[str, ModuleType], None]


class ImportHook:
    """Calls back once for each of `names`: at once if it is imported already, else when it is."""

    def __init__(self, names: Iterable[str], callback: Callback) -> None:
        self._waiting = dict.fromkeys(names, True)
        self._callback = callback
        self._searching = threading.local()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in list(self._waiting):
            if (module := sys.modules.get(name)) is not None:
                self._imported(name, module)

    def remove(self) -> None:
        self._waiting.clear()
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        # Another hook of this kind asks every finder too, this one among them.
        if name not in self._waiting or vars(self._searching).get(name):
            return None
        vars(self._searching)[name] = True
        try:
            finders = (each for each in sys.meta_path.copy() if hasattr(each, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            del vars(self._searching)[name]
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _TellingLoader(spec, self._imported)  # type: ignore[assignment]
        return spec

    def _imported(self, name: str, module: ModuleType) -> None:
        if self._waiting.pop(name, False):
            self._callback(name, module)


class _TellingLoader:
    """Stands in for a module's loader only until the module runs, so that the module never sees it."""

    def __init__(self, spec: ModuleSpec, imported: Callback) -> None:
        self._spec, self._imported = spec, imported
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if self._spec.loader is self:  # type: ignore[comparison-overlap]
            self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._imported(self._spec.name, sys.modules.get(self._spec.name, module))
