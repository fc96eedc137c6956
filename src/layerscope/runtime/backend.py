"""What a backend implements. A backend wraps an engine, or is only a source of counters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from layerscope.errors import ModelError
from layerscope.runtime.backend_model import BackendModel
from layerscope.runtime.engine.executable import Executable
from layerscope.runtime.service.backend_profiling import BackendProfiling


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    threads: int | None = None
    """None leaves the engine's own default."""
    options: Mapping[str, str] = field(default_factory=dict)
    """`--option K=V`. A backend refuses keys that it does not know."""


class Backend:
    """Override what applies. Importing or creating a backend must not import its engine."""

    id: str

    def accepts(self, model: Any) -> bool:
        """Whether to choose this backend for a model when no engine is named.

        `model` is a Path or an object of some engine. The path need not exist.
        """
        return False

    def load(self, model: Any, options: LoadOptions) -> BackendModel | Executable:
        """Load a model, or raise a LayerscopeError with the cause and the fix."""
        raise ModelError(f"The '{self.id}' backend only supplies counters. Choose an engine with --engine.")

    # Each Runtime calls the hooks below on its sampler thread, one at a time, with a handle of its own.
    # A backend that raises or hangs in one is set aside: it is asked for no more counters.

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
