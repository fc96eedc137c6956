"""What layerscope's own engines add to the public Backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from types import ModuleType

from layerscope.engine.watching import Watcher
from layerscope.runtime.backend import Backend


class EngineBackend(Backend, ABC):
    """It also records a program's own use of the engine."""

    engine_modules: tuple[str, ...]
    """The modules through which a program uses the engine."""

    @abstractmethod
    def watch(self, module: ModuleType, watcher: Watcher) -> Callable[[], None]:
        """Called once one of them is imported. Returns the function that undoes its hooks."""


def engines_among(backends: Iterable[Backend]) -> list[EngineBackend]:
    return [each for each in backends if isinstance(each, EngineBackend)]
