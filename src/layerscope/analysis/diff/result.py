"""The data model of a comparison, and of its JSON.

Times are microseconds per run, and changes are B minus A.
"""

from typing import Literal

from msgspec import Struct

from layerscope.analysis.checks import Check, Outcome
from layerscope.analysis.shape_groups import Phase
from layerscope.analysis.summary import MachineSummary
from layerscope.records.network import Tensor

Verdict = Literal["slower", "faster", "same", "inconclusive"]
Basis = Literal["latency", "profiled"]
Interval = tuple[float, float]


class Part(Struct, kw_only=True):
    """One of the engine's layers inside an aligned group."""

    name: str
    op: str | None
    time_us: float
    glue: bool
    """It quantises, casts, rescales or changes layout, and is charged to the layer that it serves."""


class LayerChange(Struct, kw_only=True):
    """Layers of A and of B that do the same job. Where a side has none, its time is 0."""

    name: str
    b_name: str | None
    """What B calls it, if that differs."""
    op: str | None
    status: Literal["matched", "added", "removed"]
    inferred: bool
    """Matched by structure and not by name."""
    a: list[str]
    b: list[str]
    a_us: float
    b_us: float
    delta_us: float
    interval_us: Interval | None
    """The 95% bounds of `delta_us`."""
    significant: bool | None
    """Whether the change stands out from noise, allowing for the number of layers. None if unknown."""
    glue_delta_us: float
    """The part of `delta_us` that is in glue."""
    a_parts: list[Part]
    b_parts: list[Part]


class Side(Struct, kw_only=True):
    label: str
    """What tells it from the other side: a file's name, or a setting."""
    network: str
    engine: str | None
    engine_version: str | None
    threads: int | None
    inputs: tuple[Tensor, ...]
    machine: MachineSummary | None
    time_us: float
    """One inference, on the comparison's basis."""
    p95_us: float | None = None
    """Of runs with no profiler. Where there are several shape groups, the highest of theirs."""
    runs: int | None
    aligned_share: float | None
    """How much of its layer time is in matched groups, from 0 to 1."""
    samples_us: list[float]
    """What the interval rests on, in order: a time for each process, or for each stretch of saved runs."""


class Gate(Struct, kw_only=True):
    threshold: float | None
    """The slowdown allowed: 0.05 for 5%. None if only other limits were given."""
    outcome: Outcome
    """The worst of the checks' outcomes."""
    message: str
    layers: list[str]
    """Those responsible for a failure. Each one's change is significant."""
    checks: list[Check] = []
    """One for each limit that was given."""


class OutputAgreement(Struct, kw_only=True):
    """How far one of B's outputs is from A's. Labels, ids and text have only `top1_agreement`."""

    name: str
    b_name: str | None
    """What B calls it, if that differs."""
    cosine: float | None
    """The cosine similarity in the worst sample."""
    mean_cosine: float | None
    max_error: float | None
    relative_error: float | None
    """The norm of B - A divided by that of A, with all samples as one vector."""
    a_nans: int
    b_nans: int
    broken: int
    """Values that are NaN or infinite on one side and not on the other. The figures above leave them out."""
    top1_agreement: float | None
    """How often both sides choose the same class, from 0 to 1. None for what does not look like classes."""
    mismatch: str | None
    """Each side's type and shape, if in some sample they could not be compared."""


class LayerError(Struct, kw_only=True):
    """A tensor that two ONNX models both have, and the layer that makes it. Errors are relative."""

    name: str
    op: str
    tensor: str
    sources: list[str]
    """The nodes between the earlier such tensors and this one."""
    added_error: float | None
    """What the layer adds: its error when both models give it the same inputs."""
    added_broken: int
    """The values that it then makes NaN or infinite on one side only."""
    error: float | None
    cosine: float | None
    """These two include what all earlier layers added."""


class Outputs(Struct, kw_only=True):
    samples: int
    made_up: bool
    """No real inputs were given."""
    outputs: list[OutputAgreement]
    layers: list[LayerError] = []
    """In order of execution. Empty unless the sides are two ONNX files whose outputs are not equal."""
    notes: list[str] = []


class ShapeChange(Struct, kw_only=True):
    """The comparison on one shape group: an input shape, a range of shapes, or a phase of generation."""

    label: str
    phase: Phase | None
    weight: float
    """Its part of the inferences in the mix on which the whole is compared, from 0 to 1."""
    verdict: Verdict
    ratio: float
    interval: Interval | None
    """Widened for the number of groups, so that all their intervals hold together 95% of the time."""
    a_us: float
    b_us: float
    a_runs: int | None
    b_runs: int | None
    delta_us: float
    unattributed_delta_us: float
    gate: Gate | None = None
    layers: list[LayerChange]
    roles: list[LayerChange] = []
    """For a phase: its layers added up by role, since a change is spread over all the blocks."""

    @property
    def name(self) -> str:
        return self.label if self.phase in (None, self.label) else f"{self.phase} ({self.label})"


class SizeChange(Struct, kw_only=True):
    a: int | None
    b: int | None
    delta: int | None


class MemoryChange(Struct, kw_only=True):
    """In bytes. The names are those of a network's memory."""

    peak_resident_bytes: SizeChange
    weight_bytes: SizeChange
    peak_tensor_bytes: SizeChange
    """It has no `delta` if one side's is measured and the other's estimated, since the two are not
    comparable.
    """


class Comparison(Struct, kw_only=True):
    schema: int = 1
    verdict: Verdict
    ratio: float
    interval: Interval | None
    """The 95% bounds of `ratio`. None where there are too few runs to know."""
    basis: Basis
    rounds: int | None
    """How many times both sides were loaded afresh and run in alternation. None for saved runs."""
    seconds_to_settle: float | None = None
    """For an inconclusive verdict or gate, about how long a measurement would settle it, if one would."""
    delta_us: float
    unattributed_delta_us: float
    """`delta_us`, less the changes of all layers."""
    inferred_share: float | None = None
    """Of the time in matched layers, the part that was matched by structure and not by name."""
    a: Side
    b: Side
    gate: Gate | None = None
    outputs: Outputs | None = None
    """None where they cannot be compared."""
    memory: MemoryChange | None = None
    """None where no figure is known on both sides."""
    warnings: list[str]
    notes: list[str]
    layers: list[LayerChange]
    """Largest change first."""
    shape_groups: list[ShapeChange] = []
    """Empty where there is only one shape. Otherwise, the figures above are for a mix of these."""
