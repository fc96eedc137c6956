"""Everything in a capture that is not a row of a table. Ids are the writer's own."""

from enum import StrEnum

from layerscope.records.network import Averages, InputShape, Network, Replay, Stored
from layerscope.records.stacks import Function, Stack


class Machine(Stored, frozen=True, kw_only=True, tag="machine"):
    host: str | None = None
    cpu: str | None = None
    architecture: str | None = None
    cores: int | None = None
    """Logical cores that the process was allowed to use."""
    core_kinds: dict[str, tuple[int, ...]] = {}
    """Which of them are big, mid and little, on a machine whose cores differ."""
    cpu_quota: float | None = None
    """The cores' worth of time that its container allows, if there is such a limit."""
    memory_bytes: int | None = None
    system: str | None = None
    recorded_at: str | None = None
    """ISO 8601, in UTC."""
    versions: dict[str, str] = {}


class Track(Stored, frozen=True, kw_only=True, tag="track"):
    """A line of the timeline on which spans nest: a thread, an asyncio task or a device's queue."""

    id: int
    name: str = ""
    pid: int | None = None
    tid: int | None = None
    process: str | None = None

    @property
    def label(self) -> str:
        return self.name or (f"thread {self.tid}" if self.tid else f"track {self.id}")


class Label(Stored, frozen=True, kw_only=True, tag="label"):
    """The name of a scope or of a device kernel."""

    id: int
    text: str


class CounterKind(StrEnum):
    DELTA = "delta"
    ABSOLUTE = "absolute"


class Series(Stored, frozen=True, kw_only=True, tag="series"):
    """What the samples with one id measure: a counter, or one core of it."""

    id: int
    category: str
    name: str
    kind: CounterKind
    description: str = ""
    units: str | None = None
    multiplier: float = 1.0
    """The value shown is the sample times this."""
    stepped: bool = False
    device: str | None = None
    counter_set: str | None = None
    core: int | None = None
    pid: int | None = None

    @property
    def label(self) -> str:
        """Its name, with its core if it has one: `Core load [2]`."""
        return self.name if self.core is None else f"{self.name} [{self.core}]"


class Loss(Stored, frozen=True, kw_only=True, tag="loss"):
    """Events that were emitted and not stored. Losses add up."""

    events: int
    reason: str


class Note(Stored, frozen=True, kw_only=True, tag="note"):
    """A sentence that a reader of the whole capture should see."""

    text: str
    incomplete: bool = False
    """Whether the note explains why the capture is truncated or damaged."""
    unsound: bool = False
    """Whether the note explains why the figures are inconsistent, or cover too little of the source to be
    trusted.
    """
    unfinished_pids: tuple[int, ...] = ()
    """The processes that it names, whose part of the capture has no end."""


Definition = (
    Machine
    | Track
    | Label
    | Series
    | Network
    | InputShape
    | Averages
    | Replay
    | Loss
    | Note
    | Function
    | Stack
)
