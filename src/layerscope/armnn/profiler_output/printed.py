"""What `IProfiler::Print` writes.

Today an event holds named measurements. In old files it holds its own wall-clock times, and has no number.
"""

import re
from collections.abc import Iterator

import numpy as np

from layerscope.armnn.profiler_output.details import details_by_guid, macs_of, with_details
from layerscope.armnn.profiler_output.objects import Node, parse
from layerscope.armnn.profiler_output.parsed import (
    NOT_LAYERS,
    WORKLOAD_ENDING,
    ParsedProfile,
    Times,
    Workload,
    describe,
    without_runs,
)
from layerscope.formats.saved_text import prefix_remover
from layerscope.profiler.events import EXECUTE, LAID_OUT
from layerscope.profiler.json_output import INFERENCES_KEY, LOADING_KEY, WALL_CLOCK

OPENING = re.compile(r'"ArmNN"\s*:\s*\{')
EVENT = re.compile(
    r'"[^"\n]{1,4096}+"\s*:\s*\{\s*(?:"GUID"\s*:\s*"\d+",\s*)?"type"\s*:\s*"Event"'
    r'|"(?:\w{1,200}_Execute|inference_measurements|layer_measurements)"\s*:\s*\{\s*"raw"'
)

_NUMBERED = re.compile(r"(.*)_#(\d{1,9})", re.DOTALL)
_KERNEL = re.compile(r"\w{0,20}KernelTimer/(\d{0,9})")
_UNITS = {"ns": 1.0, "us": 1e3, "ms": 1e6}
_WALL, _START, _STOP = WALL_CLOCK


def printed_profiles(text: str, name: str) -> tuple[list[ParsedProfile], bool]:
    """The profiles in a log, and whether all are whole."""
    text = _without_log_prefixes(text)
    profiles: list[ParsedProfile] = []
    whole, at = True, 0
    while opening := OPENING.search(text, at):
        root, at = parse(text, opening.end(), name)
        whole = whole and root.closed
        profiles += _profiles(root)
    return profiles, whole


def fragment_profiles(text: str, name: str) -> list[ParsedProfile]:
    """The profile in a paste of some events, without the object that held them."""
    text = _without_log_prefixes(text, EVENT)
    events: list[Node] = []
    at = 0
    while event := EVENT.search(text, at):
        # Parsing stops at the brace of an event whose start is not in the paste, so it starts again there.
        parsed, end = parse(text, event.start(), name)
        events, at = events + parsed.children, max(end, event.end())
    root = Node(children=events)
    if profiles := list(_profiles(root)):
        return profiles
    runs = max((len(_measurements(each).get(_WALL, ())) for each in _events(root)), default=0)
    workloads = _workloads(root, runs, None, {})
    return [without_runs(workloads, runs)] if workloads else []


def _without_log_prefixes(text: str, first: re.Pattern[str] = OPENING) -> str:
    if not (opening := first.search(text)):
        return text
    prefix = text[text.rfind("\n", 0, opening.start()) + 1 : opening.start()]
    if not prefix.strip() or "{" in prefix:
        return text
    return "\n".join(map(prefix_remover(prefix), text.split("\n")))


def _profiles(root: Node) -> Iterator[ParsedProfile]:
    """Our own files hold a member for each network, and a bare Execute where the source counted no runs."""
    details = details_by_guid(root)
    load_ns = None
    for section in _events(root):
        name, times = _name(section), _measurements(section)
        if _WALL in times and name == LOADING_KEY:
            load_ns = int(times[_WALL][0])
        elif _WALL in times and name in (INFERENCES_KEY, EXECUTE, "layer_measurements"):
            inside = (each for each in _events(section) if _name(each) in (EXECUTE, "layer_measurements"))
            execute = next(inside, section)
            yield ParsedProfile(
                times[_WALL],
                start := _start(times, len(times[_WALL])),
                _workloads(execute, len(times[_WALL]), start, details),
                load_ns=load_ns,
                counted=name == INFERENCES_KEY,
                laid_out=LAID_OUT in _measurements(execute),
            )


def _workloads(execute: Node, runs: int, begin: Times | None, details: dict[str, Node]) -> list[Workload]:
    workloads = []
    pending: list[tuple[Node, Workload | None]] = [
        (each, None) for each in reversed(_events(execute)) if _name(each) not in NOT_LAYERS
    ]
    while pending:
        event, holder = pending.pop()
        if not (workload := _workload(event, runs, begin, details)):
            continue
        workloads.append(workload)
        if holder:
            _, outer, inner = np.intersect1d(holder.runs, workload.runs, return_indices=True)
            holder.self_time[outer] = np.maximum(holder.self_time[outer] - workload.duration[inner], 0)
        pending += [(each, workload) for each in reversed(_events(event)) if _is_workload(each)]
    return workloads


def _workload(event: Node, runs: int, begin: Times | None, details: dict[str, Node]) -> Workload | None:
    times = _measurements(event)
    if _WALL not in times:
        return None
    duration, layer = times[_WALL][:runs], describe(event.key)
    if found := details.get(event.fields.get("GUID", "")):
        layer = with_details(layer, found)
    count = len(duration)
    numbers, start = np.arange(count), _start(times, count)
    if count < runs and start is not None and begin is not None:
        numbers = np.maximum(np.searchsorted(begin, start, "right") - 1, 0)
    kernels = [(name, values[:count]) for name, values in _kernels(event)]
    return Workload(layer, numbers, duration, duration.copy(), start, kernels, macs_of(layer))


def _is_workload(event: Node) -> bool:
    return _name(event).endswith(WORKLOAD_ENDING)


def _start(times: dict[str, Times], count: int) -> Times | None:
    start = times.get(_START)
    return start[:count] if start is not None and len(start) >= count and start.any() else None


def _kernels(event: Node) -> Iterator[tuple[str, Times]]:
    """An event's timers also see the kernels of the events inside it, so only the outermost count."""
    pending = [event]
    while pending:
        node = pending.pop()
        own = [(name, times) for name, times in _measurements(node).items() if _KERNEL.match(name)]
        yield from own
        pending += [] if own else [each for each in reversed(_events(node)) if not _is_workload(each)]


def _name(node: Node) -> str:
    return found[1] if (found := _NUMBERED.fullmatch(node.key)) else node.key


def _is_measurement(node: Node) -> bool:
    return node.fields.get("type") == "Measurement" or bool(_KERNEL.match(node.key))


def _events(node: Node) -> list[Node]:
    """In the order of their numbers, which survives a tool that sorts keys."""
    events = [child for child in node.children if not _is_measurement(child)]
    return sorted(events, key=lambda each: int(found[2]) if (found := _NUMBERED.fullmatch(each.key)) else 0)


def _measurements(event: Node) -> dict[str, Times]:
    nodes = [(_name(child), child) for child in event.children if _is_measurement(child)]
    nodes.sort(
        key=lambda each: (0, int(found[1] or 0), "") if (found := _KERNEL.match(each[0])) else (1, 0, each[0])
    )
    times = {
        name: np.rint(np.clip(node.raw * _UNITS[node.fields["unit"]], -2e18, 2e18)).astype(np.int64)
        for name, node in [*nodes, (_WALL, event)]
        if node.raw is not None and len(node.raw) and node.fields.get("unit") in _UNITS
    }
    return _realigned(times)


def _realigned(times: dict[str, Times]) -> dict[str, Times]:
    """Undo a fault of versions that merge runs by position.

    Kernels that prepare weights run only the first time. The values of later runs then land that many
    measurements too early, and the last measurements get none.
    """
    columns = list(times.values())
    if _STOP not in times or len(times[_STOP]) != 1 or len(columns[0]) == 1:
        return times
    shift = sum(len(each) == 1 for each in columns)
    return {
        name: np.append(values[0], columns[index - shift][1:]) if index >= shift else values[:1]
        for index, (name, values) in enumerate(times.items())
    }
