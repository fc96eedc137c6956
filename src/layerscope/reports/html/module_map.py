"""The picture of where the time goes: modules as nested boxes, with an area for each layer's time.

It is plain HTML, so that the first screen is there at once and does not wait for the chart library.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.reports.html.palette import OTHER
from layerscope.reports.html.tiling import Rectangle, tile

_SMALLEST_SHARE = 0.0015
"""Smaller boxes could not be seen, so each module's are drawn as one."""
_DOMINANT = 0.85
_DEEPEST = 8
_WINDOWS = {"wide": (1000, 400), "narrow": (340, 460)}
"""The picture's likely size. Boxes stretch with it, so this only decides which way they are split."""
_HEADING = 20


@dataclass(eq=False)
class Box:
    name: str
    layers: list[int]
    share: float
    time_us: float | None
    """None if the layers were timed in ticks."""
    colour: str = OTHER
    children: list["Box"] = field(default_factory=list)
    headed: bool = True
    places: dict[str, Rectangle] = field(default_factory=dict)
    """For each kind of window, where it is in its parent, as fractions."""


def module_map(network: NetworkSummary, colours: list[str], labels: list[str]) -> list[Box]:
    """The outermost boxes, largest first."""
    paths = [_path(layer.module)[:_DEEPEST] for layer in network.layers]
    leaves = [
        Box(
            _own_name(label, layer.module), [index], layer.share, layer.time_us(network.basis), colours[index]
        )
        for index, (layer, label) in enumerate(zip(network.layers, labels, strict=True))
        if layer.share and layer.share > 0
    ]
    boxes = _nest(leaves, paths, 0)
    for window, (width, height) in _WINDOWS.items():
        _place(boxes, window, width, height)
    return boxes


def _nest(leaves: list[Box], paths: list[list[str]], depth: int) -> list[Box]:
    modules: dict[str, list[Box]] = defaultdict(list)
    for leaf in leaves:
        if depth < len(path := paths[leaf.layers[0]]):
            modules[path[depth]].append(leaf)
    boxes = [leaf for leaf in leaves if depth == len(paths[leaf.layers[0]])]
    boxes += [_module(name, _nest(inside, paths, depth + 1)) for name, inside in modules.items()]
    return sorted(_without_specks(boxes), key=lambda box: -box.share)


def _module(name: str, children: list[Box]) -> Box:
    """If one child takes nearly all the time, put the module's name before its children's, to save space."""
    module = _merged(name, children, children)
    if children[0].share >= _DOMINANT * module.share:
        module.headed = False
        _prefix(children, name)
    return module if len(children) > 1 else children[0]


def _prefix(boxes: list[Box], name: str) -> None:
    for box in boxes:
        box.name = f"{name}/{box.name}"
        if not box.headed:
            _prefix(box.children, name)


def _merged(name: str, parts: list[Box], children: list[Box]) -> Box:
    colours = {part.colour for part in parts}
    return Box(
        name,
        [index for part in parts for index in part.layers],
        sum(part.share for part in parts),
        sum(part.time_us or 0.0 for part in parts) or None,
        colours.pop() if len(colours) == 1 else OTHER,
        children,
    )


def _without_specks(boxes: list[Box]) -> list[Box]:
    specks = [box for box in boxes if box.share < _SMALLEST_SHARE]
    if len(specks) < 2:
        return boxes
    name = f"{sum(len(box.layers) for box in specks):,} small layers"
    return [*(box for box in boxes if box.share >= _SMALLEST_SHARE), _merged(name, specks, [])]


def _place(boxes: list[Box], window: str, width: float, height: float) -> None:
    for box, place in zip(boxes, tile([box.share for box in boxes], width, height), strict=True):
        box.places[window] = place
        down = place.height * height
        _place(box.children, window, place.width * width, max(down - _HEADING * box.headed, down / 2))


def _path(module: str | None) -> list[str]:
    return module.split("/" if "/" in module else ".") if module else []


def _own_name(name: str, module: str | None) -> str:
    """The name without its module's prefix, which the enclosing box already shows."""
    before, found, after = name.partition(module) if module else ("", "", "")
    if found and not before and after.startswith(" (") and after.endswith(")"):
        return after[2:-1]  # Only the operator is its own.
    return before.rstrip("/") + after[1:] if found and after[:1] in ("/", ".") else name
