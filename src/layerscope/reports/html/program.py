"""Where a whole program's time goes: the split, and a flame graph from its functions down to layers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from msgspec.structs import replace as replace_fields

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.stacks.call_tree import call_tree, names_in_tree
from layerscope.analysis.stacks.sampled_time import sampled_time
from layerscope.analysis.stacks.summary import Call, TimePart, TimeSplit
from layerscope.reports.html.module_bands import main_modules
from layerscope.reports.html.palette import OTHER, layer_colours
from layerscope.reports.time_split import is_worth_showing, split_caveats
from layerscope.reports.view import Report

_LEAST_SHARE = 0.0005
_MOST_FRAMES = 3000
_NAMED_PARTS = 3
_COLOURS = {"function": "--scope", "package": "--band", "model": "--run", "waiting": "--run-warm"}


@dataclass(frozen=True)
class Part:
    title: str
    colour: str
    time_us: float
    largest: list[TimePart]


@dataclass(frozen=True)
class Frame:
    call: Call
    colour: str
    detail: str
    network: int | None = None
    layers: tuple[int, ...] = ()
    start: float = 0.0
    width: float = 0.0
    """These two are fractions of the whole."""


@dataclass(frozen=True)
class _Layers:
    """A network's layers, by their names in the call tree."""

    network: int
    positions: dict[str, list[int]]
    colours: list[str]
    modules: list[str]
    shares: dict[str, float]
    """Each main module's, including the layers that are too short for a frame."""

    @staticmethod
    def of(network: NetworkSummary, index: int) -> "_Layers":
        positions = defaultdict(list)
        for position, name in enumerate(names_in_tree(network)):
            positions[name].append(position)
        modules, shares = main_modules(network), defaultdict[str, float](float)
        # The layers of a role are one node, which is in no one module.
        for same in positions.values():
            module = modules[same[0]] if len({modules[at] for at in same}) == 1 else ""
            shares[module] += sum(network.layers[at].share or 0.0 for at in same)
        return _Layers(index, positions, layer_colours(network), modules, shares)

    def frames(self, calls: list[Call], model_us: float) -> Iterator[Frame]:
        """Most layers are too narrow to hold a name, so each main module gets a frame above its own."""
        by_module = defaultdict(list)
        for call in calls:
            modules = {self.modules[position] for position in self.positions[call.name]}
            by_module[modules.pop() if len(modules) == 1 else ""].append(call)
        for module, members in by_module.items():
            if module:
                time_us = max(model_us * self.shares[module], sum(call.time_us for call in members))
                yield Frame(replace_fields(members[0], name=module, time_us=time_us), "--band", "Module")
            for call in members:
                own = self.positions[call.name]
                below = replace_fields(call, depth=call.depth + bool(module))
                yield Frame(below, self.colours[own[0]] if own else OTHER, "Layer", self.network, tuple(own))


@dataclass(frozen=True)
class ProgramView:
    split: TimeSplit
    parts: list[Part]
    frames: list[Frame]
    caveats: list[str]


def program_view(report: Report, with_views: list[int]) -> ProgramView | None:
    """`with_views` are the networks whose layers can be chosen."""
    split, networks = report.summary.time_split, report.summary.networks
    if not split or not is_worth_showing(split):
        return None
    parts = [
        Part("Models", "--plain", split.models_us, split.models[:_NAMED_PARTS]),
        Part("Python functions", "--python", split.functions_us, split.functions[:_NAMED_PARTS]),
        Part("Waiting", OTHER, split.waiting_us, split.waiting[:_NAMED_PARTS]),
    ]
    # The summary's own tree is too coarse: most layers of a deep model take under 0.5% of a program.
    calls = call_tree(sampled_time(report.capture), networks, brief=True, least_share=_LEAST_SHARE)
    # A model that was loaded several times is one node. Its layers lead to the first copy.
    by_name = {networks[index].name: index for index in reversed(with_views)}
    layers = {name: _Layers.of(networks[index], index) for name, index in by_name.items()}
    frames = list(_frames(_longest(calls), layers))
    return ProgramView(split, [part for part in parts if part.time_us], frames, split_caveats(split))


def _longest(calls: list[Call]) -> list[Call]:
    """A node is no longer than its parent, so what is kept is still a tree."""
    longest = sorted(range(len(calls)), key=lambda at: (-calls[at].time_us, calls[at].depth))
    return [calls[at] for at in sorted(longest[:_MOST_FRAMES])]


def _frames(calls: list[Call], layers: dict[str, _Layers]) -> Iterator[Frame]:
    whole = sum(call.time_us for call in calls if not call.depth)
    next_start = [0.0]
    for frame in _unplaced_frames(calls, layers):
        depth, width = frame.call.depth, frame.call.time_us / whole
        start = next_start[depth]
        next_start[depth:] = [start + width, start]
        yield replace(frame, start=start, width=width)


def _unplaced_frames(calls: list[Call], layers: dict[str, _Layers]) -> Iterator[Frame]:
    model, model_us = None, 0.0
    for are_layers, run in groupby(calls, lambda call: call.kind == "layer"):
        if are_layers and model:
            yield from model.frames(list(run), model_us)
            continue
        for call in run:
            model, model_us = layers.get(call.name) if call.kind == "model" else None, call.time_us
            yield Frame(call, _COLOURS.get(call.kind, "--run-warm"), call.source or call.kind.capitalize())
