"""Networks and their layers. These are stored in captures: only ever add fields, with defaults."""

from collections.abc import Sequence

from msgspec import Struct

UNKNOWN_SHAPE = 0
"""The shape id of a run whose source does not record input shapes."""
UNLISTED_SHAPE = 0xFFFFFFFF
"""The shape id of a run whose network has too many shapes to list. Only its size is known."""


def spell_shape(shape: Sequence[int | str | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


class Stored(Struct, frozen=True, kw_only=True):
    """The base of everything that is stored by field name."""


class Tensor(Stored, frozen=True, kw_only=True):
    name: str = ""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None

    def __str__(self) -> str:
        shape = None if self.shape is None else spell_shape(self.shape)
        return " ".join(filter(None, (self.name, shape, self.dtype)))


class Layer(Stored, frozen=True, kw_only=True):
    """A node that the engine runs. It is identified by its position: names repeat and can be empty."""

    name: str
    op: str | None = None
    backend: str | None = None
    sources: tuple[str, ...] = ()
    """The user's own nodes or modules that it covers, the principal one first."""
    serves: tuple[str, ...] = ()
    """For a node that the engine inserted: the sources of the layer that it works for."""
    inferred: bool = False
    """Whether `sources` or `serves` is a guess."""
    module: str | None = None
    """Its module path, where the engine knows one. Otherwise the source name's prefix is used."""
    label: str | None = None
    """What to call its principal source, where that name is too unwieldy to show."""
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    parameters: dict[str, str] = {}
    cpu_work_ns: float | None = None
    """In a device trace: at most this much of its host time per inference is computation on the CPU."""


def principal_name(layer: Layer) -> str:
    """The user's name for the main node that a layer runs or serves, or else the engine's name."""
    return layer.label or (layer.sources or layer.serves or (layer.name,))[0]


class ProfilerCost(Stored, frozen=True, kw_only=True):
    """What an engine's profiler does to its own figures, calibrated on a chain of tiny operators."""

    event_ns: float
    """What it adds to the reported duration of one layer call."""
    dispatch_ns: float
    """The true cost of the cheapest layer call, with no profiler."""
    run_ns: float
    """The true cost of an inference outside its layers."""


class Pacing(Stored, frozen=True, kw_only=True):
    """Plain runs that were started at a fixed rate. Each frame is due when the next one arrives."""

    rate_hz: float
    frames: int
    missed: int
    """Frames that were finished late, or dropped while an earlier one was still running."""
    runs: int
    cpu_ns: int
    """Of all threads but the profiler's, in the runs and between them."""


class LiveTensor(Tensor, frozen=True, kw_only=True):
    bytes: int
    layer: int | None = None
    """The position of the layer that made it. None for an input of the model."""


class Footprint(Stored, frozen=True, kw_only=True):
    """The memory that a model's weights take, and its activations in one run."""

    weight_bytes: int | None = None
    live_bytes: tuple[int | None, ...] = ()
    """For each layer, the activations that are alive while it runs. None if it did not run."""
    peak_tensors: tuple[LiveTensor, ...] = ()
    """Those that are alive at the peak, largest first."""
    measured: bool = False
    """The engine's allocator gave the activations. Otherwise they come from tensor lifetimes."""
    inputs: tuple[Tensor, ...] = ()
    """Of that run, where they are known."""
    allocator_bytes: int | None = None
    """The most that the engine's own allocator had in use at once, by its own count."""
    unknown: str | None = None
    """Why `live_bytes` is empty, as a clause that can follow "unknown:"."""

    @property
    def peak_bytes(self) -> int | None:
        return max((each for each in self.live_bytes if each is not None), default=None)


class Resident(Stored, frozen=True, kw_only=True):
    """The peak resident memory of a process that holds the model once, with no profiler."""

    peak_bytes: int | None = None
    unknown: str | None = None
    """Why it could not be measured."""


class MachineLimits(Stored, frozen=True, kw_only=True):
    """The most that a network's engine can do on its machine, with the network's thread count."""

    gmacs_per_s: dict[str, float] = {}
    """By data type."""
    gbytes_per_s: float | None = None
    """Read from main memory."""
    measured_at: str | None = None
    """ISO 8601, in UTC."""
    busy: bool = False
    """Other programs took a part of the cores, so the true limits may be higher."""


class Network(Stored, frozen=True, kw_only=True, tag="network"):
    """A loaded model. A later definition with the same id replaces it, and may only append layers."""

    id: int = 0
    name: str
    engine: str | None = None
    engine_version: str | None = None
    model_path: str | None = None
    model_sha256: str | None = None
    threads: int | None = None
    settings: dict[str, str] = {}
    inputs: tuple[Tensor, ...] = ()
    load_ns: int | None = None
    layers: tuple[Layer, ...] = ()
    """In execution order."""
    connections: tuple[tuple[int, int], ...] = ()
    """Pairs of positions in `layers`: producer, consumer."""
    removed: tuple[str, ...] = ()
    """Source nodes that the engine folded or optimised away."""
    laid_out: bool = False
    """The source gave durations only, so layer or kernel start times are laid end to end."""
    host_kernels: bool = False
    """Its kernels ran on the CPU, inside their layers' own time, so layers are not ranked by them."""
    resolution_ns: int | None = None
    """The step of the engine's layer timer."""
    tick_unit: str = "ticks"
    """What its layers' `ticks` count, such as cycles."""
    profiler_cost: ProfilerCost | None = None
    most_profiling_ns: int | None = None
    """An upper limit to what layer profiling adds to a run, where one is known."""
    interleaved: bool = False
    """Plain and profiled runs alternated on the same inputs, so their times can be compared."""
    warmup: int | None = None
    """How many leading inferences were run as warm-up. None leaves it to be detected."""
    notes: tuple[str, ...] = ()
    """Sentences that a reader of this network's figures should see."""
    pacing: Pacing | None = None
    replay_id: str | None = None
    """Set if its layers are measured after the program has ended. They come in a Replay with this id."""
    footprint: Footprint | None = None
    """Of the profiled run that needed the most, where shapes vary."""
    resident: Resident | None = None
    limits: MachineLimits | None = None


class InputShape(Stored, frozen=True, kw_only=True, tag="shape"):
    """One combination of input shapes that a network ran on. A later one with the same id replaces it."""

    network: int = 0
    id: int
    """Counted from 1 in each network."""
    inputs: tuple[Tensor, ...]
    warmup: int | None = None
    """How many leading inferences of this shape were run as warm-up. None leaves it to be detected."""


class LayerAverage(Stored, frozen=True, kw_only=True):
    """One layer's figures per inference."""

    mean_ns: float | None
    calls: float | None = 1.0
    median_ns: float | None = None
    device_ns: float | None = None
    ticks: float | None = None
    """From a source whose timer counts ticks. If their rate is unknown, this is the only measure."""
    macs: float | None = None
    bytes: float | None = None


class Averages(Stored, frozen=True, kw_only=True, tag="averages"):
    """Layer times from a source that keeps no single runs. A later one for the same shape replaces it."""

    network: int = 0
    shape: int = UNKNOWN_SHAPE
    """The id of the InputShape that the runs had. With UNKNOWN_SHAPE, they may have had any."""
    layers: tuple[LayerAverage, ...]
    """One for each of the network's layers."""
    inferences: int | None = None
    """How many runs are behind the averages."""
    inference_ns: float | None = None
    """The mean duration of those runs."""
    totals: bool = False
    """The source counts no inferences, so the layers' figures are totals."""
    replayed: bool = False
    """The runs were layerscope's own, on a copy of the program's inputs. They are not in the capture."""


class Replay(Stored, frozen=True, kw_only=True, tag="replay"):
    """The layers of a program's network, measured by another process on a copy of the program's inputs."""

    network: Network
    """As that process found it. Its `replay_id` says which of the capture's networks it describes."""
    averages: tuple[Averages, ...] = ()
