"""The backends that a Runtime can use."""

import logging
from collections.abc import Callable, Iterator
from importlib.metadata import entry_points
from typing import Self

from layerscope.errors import UsageError
from layerscope.runtime.backend import Backend
from layerscope.service.counter_provider import Observer

ENTRY_POINT_GROUP = "layerscope.backends"


log = logging.getLogger(__name__)


class BackendRegistry:
    def __init__(self) -> None:
        self._backends: dict[str, Backend] = {}
        self._observers: list[Observer] = []

    @classmethod
    def installed(cls) -> Self:
        """A registry of every backend that an installed package offers, ours first."""
        registry = cls()
        entries = entry_points(group=ENTRY_POINT_GROUP)
        for entry in sorted(entries, key=lambda each: not each.value.startswith("layerscope.")):
            try:
                registry.register(entry.load()())
            except (Exception, SystemExit) as error:
                log.warning("The backend plug-in '%s' is broken and was left out: %r", entry.name, error)
        return registry

    def register(self, backend: Backend) -> None:
        backend_id = getattr(backend, "id", None)
        if not isinstance(backend, Backend) or not isinstance(backend_id, str) or not backend_id:
            raise UsageError(f"Cannot register {backend!r}. Give an instance of Backend that has an 'id'.")
        if backend_id in self._backends:
            raise UsageError(f"A backend with the id '{backend_id}' is registered already. Use another id.")
        self._backends[backend_id] = backend
        for observer in list(self._observers):
            observer(backend, True)

    def deregister(self, backend_id: str) -> None:
        """An unknown id is harmless."""
        if (backend := self._backends.pop(backend_id, None)) is not None:
            for observer in list(self._observers):
                observer(backend, False)

    def get(self, backend_id: str) -> Backend:
        if backend_id not in self._backends:
            raise UsageError(f"There is no backend '{backend_id}'. Choose from: {', '.join(self._backends)}.")
        return self._backends[backend_id]

    def __contains__(self, backend_id: object) -> bool:
        return backend_id in self._backends

    def __iter__(self) -> Iterator[Backend]:
        return iter(list(self._backends.values()))

    def __len__(self) -> int:
        return len(self._backends)

    def _observe(self, observer: Observer) -> Callable[[], None]:
        """For the profiling service. The underscore keeps it out of the public API."""
        self._observers.append(observer)
        return lambda: self._observers.remove(observer)
