"""The hooks through which the service reads a backend's counters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from layerscope.service.backend_profiling import BackendProfiling


class CounterProvider:
    """Each Runtime calls these hooks on its sampler thread, one at a time, with a handle of its own.

    If a hook raises or hangs, the provider is asked for no more counters.
    """

    id: str

    def declare_counters(self, profiling: BackendProfiling) -> None:
        """Register counters. Called once, before the other hooks; more may be registered at any time."""

    def profiling_changed(self, profiling: BackendProfiling, enabled: bool) -> None:
        """Profiling turned on or off. It always turns off when the Runtime closes."""

    def timeline_changed(self, profiling: BackendProfiling, enabled: bool) -> None:
        """The timeline turned on or off. Each new listener gives another True: declare entities again."""

    def activate_counters(self, profiling: BackendProfiling, period_us: int, ids: Sequence[int]) -> None:
        """These local ids, in order, replace those that were active. None at all comes with period 0.

        Raise a LayerscopeError to refuse this one selection.
        """

    def read_counters(self, profiling: BackendProfiling) -> Mapping[int, float] | None:
        """Values by local id, asked for once a period. A delta is the increase since its last report."""
        return None


Observer = Callable[[CounterProvider, bool], None]
"""Called with a provider, and True if it was registered or False if it was deregistered."""


class ProviderRegistry(Protocol):
    def __iter__(self) -> Iterator[CounterProvider]: ...

    def __len__(self) -> int: ...

    def _observe(self, observer: Observer) -> Callable[[], None]:
        """Report each change to `observer`, until the returned function is called."""
