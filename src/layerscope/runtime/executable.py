"""A model as an engine has loaded it: the interface that every engine backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from layerscope.errors import UsageError
from layerscope.records.network import Averages, Network
from layerscope.records.tables import Table
from layerscope.runtime.decoder import Decoder
from layerscope.runtime.generated_inputs import generate_inputs
from layerscope.runtime.inputs import InputRequest, Inputs, InputSpec
from layerscope.runtime.probes import Probe


class TimedRun(NamedTuple):
    outputs: Any
    start_ns: int
    end_ns: int


class Executable(ABC):
    network: Network
    """Its description so far. Replace it as layers become known; the runtime reads it after `collect`."""

    input_specs: Sequence[InputSpec] = ()

    output_names: Sequence[str] = ()
    """For what `run` returns, in order. Leave it empty if `run` returns arrays by name."""

    one_shot_profiler: bool = False
    """Whether `collect` is costly and may be called from any thread, so that it is best done in batches."""

    def input_choices(self, request: InputRequest) -> Iterator[Inputs]:
        """Inputs to try in turn, until the model accepts one set."""
        return generate_inputs(self.input_specs, request)

    def bind(self, inputs: Any) -> Any:
        """Turn the caller's inputs into what the `run` methods take. This is not timed."""
        return inputs

    def decoder(self, request: InputRequest) -> Decoder:
        """For a language model: what makes the inputs of each pass, so that `run` can generate text."""
        raise UsageError(
            f"Generation cannot be measured on {self.network.engine}. Leave out --prompt-tokens and "
            "--new-tokens, or choose onnxruntime or torch."
        )

    def prepare(self, bound: Any) -> None:  # noqa: B027 - most models keep no state
        """Undo what the last run changed, so that the next does the same work. This is not timed."""

    @abstractmethod
    def run(self, bound: Any) -> Any:
        """One inference with no profiler, exactly as a user would run it. The caller times it.

        Raises ModelError with the engine's reason if the model refuses the inputs.
        """

    @abstractmethod
    def run_profiled(self, bound: Any) -> TimedRun:
        """One inference with the layer profiler on, timed without the backend's own bookkeeping."""

    def rehearse_profiled(self, bound: Any) -> None:
        """Like `run_profiled`, but only to warm caches: `collect` must leave it out."""
        self.run(bound)

    def pause_profiler(self) -> None:  # noqa: B027 - most profilers cannot slow a plain run
        """Plain runs follow: make sure that they pay nothing for the profiler."""

    @abstractmethod
    def collect(self, *, force: bool) -> Table | Averages | None:
        """Hand over the layer times of the `run_profiled` calls since the last hand-over.

        This is called after each one: return None, unless `force`, to let a batch grow. In a table from
        `make_executions`, `inference` counts those calls from 0. Averages cover every call so far.
        """

    def restart_averages(self) -> None:  # noqa: B027 - only an engine that gives Averages needs this
        """Runs on other inputs follow. From now on, Averages must cover those runs alone."""

    def calibration_chain(self, length: int) -> "Executable | None":
        """A model of `length` tiny layers in a row with the same settings, to calibrate the profiler on."""
        return None

    def plain_script(self) -> str | None:
        """Python that loads the model without layerscope, and defines `run(inputs)` for bound inputs.

        Resident memory is measured on it. Without one, that figure includes layerscope's own modules.
        It may be called after `close`.
        """
        return None

    def load_probe(self, probe: Probe) -> "Executable | None":
        """That model with the same threads, to measure the machine's limits on. Called after `close`."""
        return None

    def close(self) -> None:  # noqa: B027 - a model may hold nothing but memory
        """Free the model and remove any temporary files."""
