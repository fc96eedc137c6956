"""Adds a model's names, connections and work to a profile that was made of it elsewhere."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.optimised import optimised_graph
from layerscope.backends.onnxruntime.sessions import SessionSetup
from layerscope.engine import NO_PARENT, Network, check_model_file, with_file
from layerscope.errors import ModelError, UsageError
from layerscope.formats.models.onnx import read_graph
from layerscope.formats.profiles.onnxruntime import Describe
from layerscope.formats.profiles.onnxruntime.events import EventReader, Node, ParsedProfile
from layerscope.graph import Graph

_LEVELS = ("all", "extended", "basic", "none")
_OTHER_GRAPH = (
    "The profile's graph was optimised in another way than here, "
    "so names are inferred and some layers may have none."
)


def describe_with_model(path: Path, model: Path) -> Describe:
    check_model_file(model)
    if (source := read_graph(model)) is None:
        raise ModelError(f"{model} is not a whole ONNX model. Give the .onnx file that was profiled.")

    def describe(network: Network, reader: EventReader, profile: ParsedProfile) -> Network:
        graph, differences = _closest_graph(model, source, reader.nodes)
        network = GraphKnowledge(source, graph).describe(network, reader, profile)
        if not any(layer.sources for layer in network.layers):
            raise UsageError(f"No layer of {path} is in {model}. Give the model that was profiled.")
        if differences:
            layers = tuple(
                replace(each, inferred=bool(each.sources or each.serves)) for each in network.layers
            )
            network = replace(network, layers=layers, removed=(), notes=(*network.notes, _OTHER_GRAPH))
        return replace(with_file(network, model), name=network.name)

    return describe


def _closest_graph(model: Path, source: Graph, ran: list[Node]) -> tuple[Graph, int]:
    """The profile does not say how the model was optimised. Also returns how many nodes differ."""
    best: tuple[Graph, int] = source, _differences(source, ran)
    for level in _LEVELS:
        if best[1] and (graph := _optimise(model, level)):
            best = min(best, (graph, _differences(graph, ran)), key=lambda candidate: candidate[1])
    return best


def _optimise(model: Path, level: str) -> Graph | None:
    setup = SessionSetup(level=level, threads=1)
    options = setup.session_options()
    return optimised_graph(options, lambda: setup.open(model, options))


def _differences(graph: Graph, ran: list[Node]) -> int:
    held: Counter[tuple[str, str | None]] = Counter((node.name, node.op) for node in graph.nodes)
    names = {node.name for node in graph.nodes}
    held.subtract(
        ("" if node.name not in names and node.name == f"{node.op}_{node.index}" else node.name, node.op)
        for node in ran
        if node.parent == NO_PARENT
    )
    return sum(map(abs, held.values()))
