"""The data model of a tuning result, and of its JSON. Times are microseconds; unknown is None."""

from typing import Literal

from msgspec import Struct

from layerscope.analysis.diff.result import Interval
from layerscope.analysis.network_summary import Latency
from layerscope.analysis.summary import MachineSummary
from layerscope.records.network import Tensor

Goal = Literal["latency", "throughput", "cpu"]
GOALS: tuple[Goal, ...] = ("latency", "throughput", "cpu")

Status = Literal["measured", "dropped", "inaccurate", "late", "failed"]
"""Only a `measured` candidate can be the best. One is `dropped` as soon as it is clearly slower than another,
is `late` if it cannot keep up with the rate, and has `failed` if it crashed, hung or could not be loaded."""


class Quantization(Struct, frozen=True, kw_only=True):
    """What ONNX Runtime's quantiser is asked for."""

    mode: Literal["dynamic", "static"]
    per_channel: bool
    signed: bool
    """Of the weights if dynamic, and of the activations if static, where weights are always signed."""
    float_layers: tuple[str, ...] = ()
    """The nodes that are left in floating point."""


class Settings(Struct, frozen=True, kw_only=True):
    """One way to run a model."""

    engine: str
    threads: int | None = None
    """None leaves the engine's default."""
    options: dict[str, str] = {}
    """As `--option` takes them."""
    quantization: Quantization | None = None
    batch: int = 1
    """Samples in each inference."""
    streams: int = 1
    """Processes that run the model at once."""


class Candidate(Struct, kw_only=True):
    label: str
    """Its settings in a few words. No two candidates have the same."""
    settings: Settings
    status: Status
    reason: str | None = None
    """Why it cannot be the best, unless its status is `measured`."""
    latency: Latency | None = None
    ratio: float | None = None
    """Its latency over the baseline's, from runs of the two in alternation."""
    interval: Interval | None = None
    """The 95% bounds of `ratio`. None where it was loaded too few times to know."""
    goal_ratio: float | None = None
    """Like `ratio`, of what the goal makes small: the latency, the time for each sample, or the CPU time."""
    goal_interval: Interval | None = None
    confirmed: bool = False
    """Its ratios were measured afresh after it was chosen, so the choice has not biased them."""
    cosine: float | None = None
    """To the baseline's outputs, for the worst output of the worst sample."""
    top1_agreement: float | None = None
    cpu_us: float | None = None
    """The CPU time of all its threads, for each inference."""
    samples_per_s: float | None = None
    """Of all its streams. None where the runs were paced."""
    missed: float | None = None
    """Where the runs were paced, the part of the deadlines that it missed, from 0 to 1."""
    peak_resident_bytes: int | None = None
    """Of a process that holds the model once. Each stream needs this much."""
    file_bytes: int | None = None


class TuningResult(Struct, kw_only=True):
    schema: int = 1
    model: str
    goal: Goal
    rate_hz: float | None
    min_cosine: float
    conclusion: str
    """The result in a sentence or two."""
    improved: bool
    """Whether `best` is other than the baseline."""
    baseline: Candidate
    best: Candidate
    candidates: list[Candidate]
    """All but the baseline. The best comes first, and then the rest by status and `goal_ratio`."""
    code: str
    """Python that runs the model as `best` does."""
    saved_model: str | None
    inputs: tuple[Tensor, ...]
    """What was timed, at a batch of 1."""
    made_up: bool
    """No real inputs were given."""
    checked_samples: int
    """How many samples each cosine rests on."""
    calibration_samples: int
    held_out: bool
    """None of the checked samples was used for calibration."""
    seconds: float
    complete: bool
    """False if the time ran out, or Ctrl-C was pressed, with candidates still to try."""
    machine: MachineSummary | None
    warnings: list[str]
    notes: list[str]
