"""A backend that can also record a program's own use of its engine."""

from collections.abc import Iterable
from types import ModuleType

from layerscope.engine.watching import Watcher
from layerscope.runtime.backend import Backend


class EngineBackend(Backend):
    engine_modules: tuple[str, ...] = ()
    """The modules through which a program uses the engine."""

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        """Add hooks to one of those modules, which the program has just imported."""


def engines_among(backends: Iterable[Backend]) -> list[EngineBackend]:
    return [each for each in backends if isinstance(each, EngineBackend)]
