"""What a tuning is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.analysis.tuning.result import Goal, Settings
from layerscope.runtime.inputs import InputRequest


@dataclass(frozen=True, kw_only=True)
class Job:
    model: Any
    """A Path, or an engine's own object."""
    engines: Sequence[str]
    threads: Sequence[int | None]
    """The baseline has the first engine and the first thread count."""
    options: Mapping[str, str]
    """For the first engine. They are kept as they are in all its candidates."""
    request: InputRequest
    goal: Goal
    rate: float | None
    quantize: bool
    min_cosine: float
    seconds: float
    cores: int

    @property
    def name(self) -> str:
        return self.model.name if isinstance(self.model, Path) else type(self.model).__name__

    def defaults_of(self, engine: str) -> Settings:
        options = dict(self.options) if engine == self.engines[0] else {}
        return Settings(engine=engine, threads=self.threads[0], options=options)
