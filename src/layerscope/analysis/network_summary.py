"""A network's part of the summary, which is also its JSON. Times are microseconds; unknown is None."""

from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from layerscope.analysis.shape_groups import Phase
from layerscope.records.network import LiveTensor, MachineLimits, Tensor

Basis = Literal["measured", "corrected", "device"]
Bound = Literal["compute", "memory", "cache"]

# Beside a device, a layer on one of these does its work on the host. Other layers only launch or wait.
_FALLBACK_BACKENDS = ("CPUExecutionProvider", "CpuAcc", "CpuRef")


class Latency(Struct, kw_only=True):
    median_us: float
    p95_us: float
    p99_us: float
    min_us: float
    count: int
    mean_us: float
    max_us: float


class PacingSummary(Struct, kw_only=True):
    """Of plain runs that were started at a fixed rate."""

    rate_hz: float
    frames: int
    missed: int
    """Frames that were not finished when the next arrived."""
    cpu_us: float | None
    """For each inference, of all threads, with any spinning between runs."""
    cpu_cores: float | None
    """How many cores that keeps busy, on average."""


class LayerSummary(Struct, kw_only=True):
    """`calls` and `total_us` are over all profiled inferences; the other figures are per inference."""

    name: str
    op: str | None
    backend: str | None
    sources: tuple[str, ...]
    serves: tuple[str, ...]
    inferred: bool
    module: str | None
    label: str | None = None
    role: str = ""
    """Its name with `*` for the number of its block, so that it is equal in all the repeated blocks."""
    block: str | None = None
    share: float | None = None
    calls: int | None
    total_us: float | None
    mean_us: float | None
    median_us: float | None
    p95_us: float | None
    corrected_us: float | None
    device_us: float | None
    cpu_us: float | None = None
    """In an imported device trace: the part of its host time that is computation on the CPU."""
    ticks: float | None = None
    """From a source whose timer counts ticks."""
    macs: int | None
    bytes: int | None
    gmacs_per_s: float | None = None
    compute_type: str | None = None
    """The data type in which it multiplies. It is a key of the limits' `gmacs_per_s`."""
    bound: Bound | None = None
    """The limit that binds it. `cache` means that it outruns main memory, and has no other limit."""
    limit_fraction: float | None = None
    """How much of that limit it reaches, from 0 to 1."""
    savable_us: float | None = None
    """The time that it would save at that limit."""
    too_short: bool = False
    """A call is shorter than the profiler's own cost or its timer's step, so its time is rough."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    parameters: dict[str, str] = {}

    def time_us(self, basis: Basis) -> float | None:
        """Its time per inference on `basis`, or its total where the source counts no inferences."""
        if basis == "corrected":
            return self.corrected_us
        if basis == "device" and self.cpu_us is not None:
            return (self.device_us or 0.0) + self.cpu_us
        if basis == "device" and not self.falls_back:
            return self.device_us
        return self.total_us if self.mean_us is None else self.mean_us

    @property
    def falls_back(self) -> bool:
        """In a network that runs on a device: whether the CPU runs this layer instead."""
        return self.device_us is None and (self.backend in _FALLBACK_BACKENDS or self.cpu_us is not None)

    @property
    def inserted(self) -> bool:
        """Whether the engine added it, to serve another layer."""
        return bool(self.serves and not self.sources)

    @property
    def own_names(self) -> tuple[str, ...]:
        """The user's names for what it does or works for, or else the engine's."""
        names = self.sources or self.serves or (self.name,)
        return (self.label, *names[1:]) if self.label else names


class LeftOut(Struct, kw_only=True):
    """Runs that are not in the latency."""

    reason: Literal["warmup", "profiled", "disturbed"]
    """A disturbed run overlapped layerscope's own work, or was profiled and lost its layer times."""
    count: int
    max_us: float


class MemorySummary(Struct, kw_only=True):
    weight_bytes: int | None
    peak_tensor_bytes: int | None
    """The most activations that are alive at once."""
    peak_layer: int | None
    peak_tensors: tuple[LiveTensor, ...]
    """Those that are alive then, largest first."""
    live_bytes: list[int | None]
    """For each layer, the activations that are alive while it runs. Empty if they are unknown."""
    inputs: tuple[Tensor, ...]
    """Of the run that the activations are from, where they are known."""
    peak_allocator_bytes: int | None
    """The most that the engine's own allocator had in use, with working buffers."""
    peak_resident_bytes: int | None
    """Of a process that holds the model once, with no profiler."""
    basis: dict[str, Literal["measured", "estimated"]]
    """By field name, how each known figure was found."""
    unknown: dict[str, str]
    """By field name, why each of the others is not known."""


class ShapeGroupSummary(Struct, kw_only=True):
    """The runs on one input shape, or on a range of shapes. Fields mean what they do in a network."""

    label: str
    phase: Phase | None
    inputs: tuple[Tensor, ...]
    min_size: int | None
    median_size: int | None
    max_size: int | None
    """Sizes are the number of elements in all of a run's inputs or, in a phase, its tokens."""
    is_range: bool
    """Whether it holds more than one shape."""
    share: float | None
    """Of the network's time after warm-up."""
    inferences: int | None
    profiled_inferences: int | None
    warmup: int
    first_run_us: float | None
    latency: Latency | None
    left_out: list[LeftOut]
    profiled_us: float | None
    overhead_ratio: float | None
    event_cost_us: float | None
    unattributed_us: float | None
    overlap_us: float | None
    basis: Basis
    macs: int | None
    gmacs_per_s: float | None
    notes: tuple[str, ...]
    layers: list[LayerSummary]
    """Empty if none of its runs has layer times."""


class NetworkSummary(Struct, kw_only=True, dict=True):
    name: str
    label: str
    """Its name, numbered where several networks share that."""
    pid: int | None = None
    """Its process, where the capture has networks in several."""
    engine: str | None
    engine_version: str | None
    model_sha256: str | None
    threads: int | None
    settings: dict[str, str]
    inputs: tuple[Tensor, ...]
    inferences: int | None
    profiled_inferences: int | None
    warmup: int
    load_us: float | None
    first_run_us: float | None
    latency: Latency | None
    pacing: PacingSummary | None = None
    left_out: list[LeftOut] = []
    tick_unit: str | None = None
    """What its layers' `ticks` count, where they have any: ticks or cycles."""
    profiled_us: float | None
    overhead_ratio: float | None
    """The median profiled run over the median plain one of the same shape."""
    event_cost_us: float | None
    """What was taken off each layer call to give `corrected_us`."""
    unattributed_us: float | None
    overlap_us: float | None
    basis: Basis
    laid_out: bool
    macs: int | None
    """Of the layers whose count is known. None if those do no work and others may, or if shapes differ."""
    gmacs_per_s: float | None = None
    """The MACs of a run over the latency of the same shape."""
    notes: tuple[str, ...]
    layers: list[LayerSummary]
    connections: tuple[tuple[int, int], ...]
    removed: tuple[str, ...]
    shape_groups: list[ShapeGroupSummary] = []
    """Smallest inputs first. Empty where the source has no shapes."""
    memory: MemorySummary | None = None
    limits: MachineLimits | None = None
    """Measured on the machine that made the capture. Only `run` measures them."""

    def in_phase(self, phase: Phase | None) -> "NetworkSummary":
        """As if it had run only that phase. Itself, if it has no such phase."""
        group = next((each for each in self.shape_groups if phase and each.phase == phase), None)
        return self.in_group(group) if group else self

    def in_group(self, group: ShapeGroupSummary) -> "NetworkSummary":
        """As if it had made only the runs of one of its shape groups."""
        fields = {name: value for name, value in asdict(group).items() if name in self.__struct_fields__}
        return replace(self, **fields | {"label": self.label, "shape_groups": []})

    @property
    def shapes_vary(self) -> bool:
        return len(self.shape_groups) > 1 or any(group.is_range for group in self.shape_groups)

    @property
    def has_only_ticks(self) -> bool:
        """Whether the layers were timed in ticks of unknown length."""
        return any(layer.ticks is not None and layer.time_us(self.basis) is None for layer in self.layers[:1])

    @property
    def work_is_per_inference(self) -> bool:
        """Whether `macs` is for one inference. A source that has only ticks can still count its runs."""
        return self.per_inference or bool(self.has_only_ticks and self.inferences)

    @cached_property
    def per_inference(self) -> bool:
        """False when the source counts no inferences, so that layer times are totals."""
        return any(layer.mean_us is not None for layer in self.layers)
