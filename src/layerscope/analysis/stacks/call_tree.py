"""One tree from the program's functions, through the models that they call, down to layers."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.stacks.functions import responsible
from layerscope.analysis.stacks.sampled_time import Activity, Place, SampledTime, sampled_time
from layerscope.analysis.stacks.summary import Call, display_name
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import group_rows
from layerscope.records.stacks import Function, Origin


class Step(NamedTuple):
    """The fields of a Call that tell it from its siblings."""

    kind: Any
    name: str
    file: str | None = None
    line: int | None = None


_LAST_STEPS = {
    Activity.WAITING: Step("waiting", "(waiting)"),
    Activity.IMPORTS: Step("imports", "(imports)"),
    Activity.PROFILER: Step("profiler", "(loading models, and layerscope)"),
}


@dataclass(slots=True)
class _Node:
    time_us: float = 0.0
    children: dict[Step, "_Node"] = field(default_factory=lambda: defaultdict(_Node))


def call_tree(
    sampled: SampledTime, networks: Sequence[NetworkSummary], *, brief: bool = False, least_share: float = 0.0
) -> list[Call]:
    """Depth first, and longest first among siblings. A model's time is divided by its layers' shares.

    A `brief` tree leaves out start-up, and the library functions between and under the program's own.
    Nodes with less than `least_share` of the whole are left out, and count towards their parent's self time.
    """
    root = _Node()
    in_models: dict[tuple[int, int], tuple[_Node, float]] = {}
    for place, time_us in sampled.by_place(sampled.process_ns):
        if brief and place.activity in (Activity.IMPORTS, Activity.PROFILER):
            continue
        node = root
        node.time_us += time_us
        for step in steps(place, [each.name for each in networks], brief=brief):
            node = node.children[step]
            node.time_us += time_us
        if place.network is not None:
            key = id(node), place.network
            in_models[key] = node, in_models.get(key, (node, 0.0))[1] + time_us
    for (_, network), (node, time_us) in in_models.items():
        for layer, name in zip(networks[network].layers, names_in_tree(networks[network]), strict=True):
            if layer.share:
                node.children[Step("layer", name)].time_us += time_us * layer.share
    return list(_depth_first(root, least_share * root.time_us))


def names_in_tree(network: NetworkSummary) -> Iterator[str]:
    """Each layer's. A language model's blocks are folded, so the layers with one role have one name."""
    generates = any(group.phase for group in network.shape_groups)
    for layer in network.layers:
        name, op = layer.role if generates else layer.own_names[0], (layer.op or "").removeprefix("aten::")
        yield f"{name} ({op})" if name and op else name or op or "(unnamed)"


def steps(place: Place, network_names: Sequence[str], *, brief: bool = False) -> list[Step]:
    """The way from the root of the tree to a place."""
    path = [_step(each) for each in place.calls if not brief or each.origin is Origin.PROGRAM]
    if brief and (owner := responsible(place.calls)).origin is not Origin.PROGRAM:
        path.append(Step("package", owner.package) if owner.package else _step(owner))
    if place.network is not None:
        return [*path, Step("model", network_names[place.network])]
    return [*path, _LAST_STEPS[place.activity]] if place.activity in _LAST_STEPS else path


def step_changes(capture: CaptureData) -> Iterator[tuple[int, int, int, list[Step]]]:
    """Each change of a thread's stack: the track, the time, how many steps it leaves, and those it enters."""
    sampled, names = sampled_time(capture), [each.name for each in capture.networks]
    paths = [steps(place, names) for place in sampled.places]
    for rows in group_rows(sampled.rows["track"]):
        track = int(sampled.rows["track"][rows[0]])
        current: list[Step] = []
        until = int(sampled.rows["start"][rows[0]])
        columns = sampled.rows["start"][rows], sampled.rows["duration"][rows], sampled.place[rows]
        for start, duration, place in zip(*(each.tolist() for each in columns), strict=True):
            if start > until:  # Sampling was paused.
                yield track, until, len(current), []
                current = []
            if (path := paths[place]) is not current:
                shared = sum(itertools.takewhile(bool, map(operator.eq, path, current)))
                yield track, max(start, until), len(current) - shared, path[shared:]
            current, until = path, max(start + duration, until)
        yield track, until, len(current), []


def _step(function: Function) -> Step:
    return Step("function", display_name(function), function.file or None, function.line or None)


def _depth_first(root: _Node, least_us: float) -> Iterator[Call]:
    """Without recursion, since the program's stacks may be deeper than ours can be."""
    pending: list[tuple[int, Step | None, _Node]] = [(-1, None, root)]
    while pending:
        depth, step, node = pending.pop()
        children = [pair for pair in node.children.items() if pair[1].time_us >= least_us]
        if step:
            self_us = max(node.time_us - sum(child.time_us for _, child in children), 0.0)
            yield Call(**step._asdict(), time_us=node.time_us, depth=depth, self_us=self_us)
        pending += [(depth + 1, *pair) for pair in sorted(children, key=lambda pair: pair[1].time_us)]
