"""What a backend implements. A backend wraps an engine, or is only a source of counters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from layerscope.errors import ModelError
from layerscope.runtime.backend_model import BackendModel
from layerscope.runtime.executable import Executable
from layerscope.service.counter_provider import CounterProvider


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    threads: int | None = None
    """None leaves the engine's own default."""
    options: Mapping[str, str] = field(default_factory=dict)
    """`--option K=V`. A backend refuses keys that it does not know."""


class Backend(CounterProvider):
    """Override what applies. Importing or creating a backend must not import its engine."""

    def accepts(self, model: Any) -> bool:
        """Whether to choose this backend for a model when no engine is named.

        `model` is a Path or an object of some engine. The path need not exist.
        """
        return False

    def is_decoder(self, model: Any) -> bool:
        """Whether `run` and `diff` should generate text with a model by default. This must not load it."""
        return False

    def load(self, model: Any, options: LoadOptions) -> BackendModel | Executable:
        """Load a model, or raise a LayerscopeError with the cause and the fix."""
        raise ModelError(f"The '{self.id}' backend only supplies counters. Choose an engine with --engine.")
