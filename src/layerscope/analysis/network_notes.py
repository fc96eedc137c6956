"""The sentences that say how a network's figures were measured, and why any is unknown."""

from collections.abc import Iterator, Sequence

import numpy as np

from layerscope.analysis.figures import Figures
from layerscope.analysis.network_summary import NetworkSummary, ShapeGroupSummary
from layerscope.analysis.runs import Runs, rests_on_a_cold_run
from layerscope.formats.wording import percent
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import UNKNOWN_SHAPE, Network

_SIZE_TOLERANCE = 0.05


def notes_on_runs(network: Network, runs: Runs, figures: Figures) -> Iterator[str]:
    """About one shape group, or about a network that has none."""
    if runs.warmup and runs.warmup == len(runs.every):
        yield f"All {runs.warmup:,} runs were left out as warm-up. Report with a smaller --warmup."
    elif rests_on_a_cold_run(network, runs):
        yield "The layer times include the first run, which also sets things up. Record more runs."
    if not figures.is_comparable:
        yield (
            "The profiler's overhead and the MAC rate are unknown: the profiled and unprofiled runs "
            "differ too much to have done the same work at the same speed."
        )
    if not is_representative(runs, figures):
        yield "The MACs of a run are unknown: the profiled runs are not typical of this range of sizes."
    if figures.parts:
        # For a range, use the notes of the class with the most time, unless another class prevented the
        # correction.
        yield from max(figures.parts, key=lambda part: (part.corrected is None, part.spent_ns)).notes


def is_representative(runs: Runs, figures: Figures) -> bool:
    """Whether the runs with layer times, as weighted, have about the mean size of all the runs."""
    if runs.group and runs.group.phase == "decode" and runs.steps and runs.steps.uses_cache:
        return True  # The weights take most of the work, whatever the context.
    kept = runs.every["size"][~runs.is_warmup]
    if not figures.parts or not len(kept) or kept.min() == kept.max():
        return True
    sizes = [
        (part.runs.profiled if len(part.runs.profiled) else part.runs.every)["size"].mean()
        for part in figures.parts
    ]
    estimate = np.dot(sizes, [part.count for part in figures.parts]) / len(kept)
    return bool(abs(estimate - kept.mean()) <= _SIZE_TOLERANCE * kept.mean())


def notes_on_network(
    capture: CaptureData, network: Network, whole: NetworkSummary, groups: Sequence[ShapeGroupSummary]
) -> tuple[str, ...]:
    notes = list(whole.notes)
    if capture.was_replayed(network):
        notes.append(
            "Layer times are from layerscope's own runs of the model, on copies of the program's inputs. "
            "The latency is from the program's runs."
        )
    labels: dict[str, list[str]] = {}
    for group in groups:
        for note in group.notes:
            labels.setdefault(note, []).append(group.label)
    for note, where in labels.items():
        notes.append(note if len(where) == len(groups) else f"At {'; '.join(where)}: {note}")
    bare = [group for group in groups if not group.layers]
    if bare and any(layer.time_us(whole.basis) is not None for layer in whole.layers):
        over_all_shapes = UNKNOWN_SHAPE in capture.averages.get(network.id, {})
        notes.append(_without_layers(bare, len(bare) == len(groups), over_all_shapes))
    return tuple(dict.fromkeys(notes))


def _without_layers(groups: list[ShapeGroupSummary], is_all: bool, over_all_shapes: bool) -> str:
    if is_all:
        return "The engine averages its layer times over all shapes, so no shape has layers of its own."
    labels = "; ".join(group.label for group in groups)
    if over_all_shapes:
        return f"The engine averages its layer times over all shapes, so there are none for {labels} alone."
    share = sum(group.share or 0.0 for group in groups)
    return (
        f"There are no layer times at {labels}. "
        f"The layers' figures leave out that {percent(share)} of the time."
    )
