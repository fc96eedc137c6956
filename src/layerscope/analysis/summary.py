"""The data model of the summary, and of its JSON. Times are microseconds; unknown is None, never 0."""

from msgspec import Struct
from msgspec.structs import asdict

from layerscope.analysis.generation.summary import Generation
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.stacks.summary import Call, FunctionSummary, TimeSplit
from layerscope.records.definitions import CounterKind, Machine


class MachineSummary(Machine, frozen=True, tag=False):
    """Without the tag that it has in a capture."""


class LossSummary(Struct, kw_only=True):
    events: int
    reason: str


def summarise_machine(machine: Machine | None) -> MachineSummary | None:
    return MachineSummary(**asdict(machine)) if machine else None


class SlowCall(Struct, kw_only=True):
    start_us: float
    """Since the first thing that the capture holds, which is how Perfetto shows time."""
    duration_us: float
    track: str
    """Its thread or asyncio task."""


class ScopeSummary(Struct, kw_only=True):
    name: str
    calls: int
    total_us: float
    self_us: float
    median_us: float
    p95_us: float
    max_us: float
    slowest: list[SlowCall]


class CounterSummary(Struct, kw_only=True):
    category: str
    name: str
    units: str | None
    kind: CounterKind
    device: str | None
    core: int | None
    pid: int | None
    samples: int
    total: float | None
    min: float
    mean: float
    max: float
    per_second: float | None = None
    """A delta's total over the time that its samples cover."""
    description: str = ""


class Finding(Struct, kw_only=True):
    id: str
    message: str
    evidence: str
    next_step: str
    layers: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()
    """In its network's `layers`, of every layer that it is about. `layers` may name only the first few."""
    network: str | None = None
    shape_group: str | None = None
    """The label of the group that its figures are from, where the network's input shapes vary."""


class Summary(Struct, kw_only=True):
    schema: int = 1
    format: str
    complete: bool
    sound: bool = True
    """False if an imported file's figures contradict each other. `notes` says how."""
    lost_events: int
    losses: list[LossSummary]
    notes: list[str]
    machine: MachineSummary | None
    networks: list[NetworkSummary]
    generation: list[Generation] = []
    """One for each network that generates text."""
    scopes: list[ScopeSummary]
    counters: list[CounterSummary]
    findings: list[Finding] = []
    functions: list[FunctionSummary] = []
    time_split: TimeSplit | None = None
    """None if the source has no stack samples."""
    call_tree: list[Call] = []
    """The brief tree, down to 0.5% of the whole."""

    def generation_of(self, network: NetworkSummary) -> Generation | None:
        return next((each for each in self.generation if each.network == network.label), None)

    @property
    def loss_reasons(self) -> str:
        return "; ".join(dict.fromkeys(loss.reason for loss in self.losses))
