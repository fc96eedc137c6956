"""Evidence from two models that were run in alternation.

Runs within a process are correlated, and each load of a model has a speed of its own. So the uncertainty
comes from how rounds differ, a round being a fresh load of both sides.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from layerscope.analysis.diff.evidence import Evidence, ShapeEvidence, SideEvidence, layer_column, mixed
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.shape_groups import Phase
from layerscope.analysis.statistics import FEWEST_ROUNDS, Estimate, of_clusters, of_rounds
from layerscope.formats.wording import plural
from layerscope.records.definitions import Machine

_MUCH_WAITING = 0.15
_MOST_WAITING_TO_SHOW = 0.95


@dataclass(frozen=True, eq=False)
class Turn:
    """One side's part in a round, on one input shape."""

    network: NetworkSummary
    """It has layer times only if the round was profiled."""
    machine: Machine | None
    bursts: list[Floats]
    """Times of plain runs, in microseconds. The two sides' bursts alternated."""
    began: float = 0.0
    """When the first burst began, which tells which side went first."""
    waited: float = 0.0
    """The part of its plain runs' time for which a thread was waiting for a core."""


Round = tuple[Turn, Turn]


def log_ratio(rounds: Sequence[Round]) -> Estimate:
    return of_clusters([_neighbour_ratios(a, b) for a, b in rounds])


def _neighbour_ratios(a: Turn, b: Turn) -> Floats:
    """log(B / A) for each pair of consecutive bursts, which ran under the same conditions."""
    old, new = (np.log([np.median(burst) for burst in turn.bursts]) for turn in (a, b))
    across = new[:-1] - old[1:] if a.began <= b.began else new[1:] - old[:-1]
    return np.concatenate([new - old, across])


def evidence_of_shapes(
    shapes: Sequence[Sequence[Round]], seconds: float, phases: Mapping[Phase, int] | None = None
) -> Evidence:
    """From the rounds on each input shape. As a whole, the sides are compared on one run of each shape.

    For a language model the shapes are `phases`, each with its number of passes in a request.
    """
    # An engine may find further layers on a later shape, so the last one has them all.
    a, b = (turn.network for turn in shapes[-1][0])
    parts = [_evidence(rounds, (a, b), seconds) for rounds in shapes]
    warnings = list(crowding([each for rounds in shapes for each in rounds]))
    if len(parts) == 1:
        return replace(parts[0], warnings=warnings)
    groups = [rounds[0][0].network.shape_groups[0] for rounds in shapes]
    by_shape = [
        ShapeEvidence(label=group.label, phase=group.phase, weight=1 / len(parts), evidence=part)
        for group, part in zip(groups, parts, strict=True)
    ]
    for at, (phase, passes) in enumerate(phases.items() if phases else ()):
        by_shape[at] = replace(
            by_shape[at], label=phase, phase=phase, weight=passes / sum((phases or {}).values())
        )
    return replace(mixed(by_shape), warnings=warnings)


def _evidence(
    rounds: Sequence[Round], networks: tuple[NetworkSummary, NetworkSummary], seconds: float
) -> Evidence:
    estimate = log_ratio(rounds)
    medians = np.array([[np.median(np.concatenate(turn.bursts)) for turn in each] for each in rounds])
    levels = np.sqrt(medians.prod(axis=1))
    level = float(np.median(levels))
    profiled = [
        at for at, each in enumerate(rounds) if any(turn.network.profiled_inferences for turn in each)
    ] or [0]
    tables = [_layer_table([rounds[at][side] for at in profiled], networks[side]) for side in (0, 1)]
    tables = _levelled(tables, level / float(np.median(levels[profiled])))
    times = [np.concatenate([burst for each in rounds for burst in each[side].bursts]) for side in (0, 1)]
    a, b = (
        SideEvidence(
            network=structs.replace(networks[side], inputs=rounds[0][side].network.inputs),
            machine=rounds[0][side].machine,
            time_us=level * math.exp(estimate.value * (side - 0.5)),
            p95_us=float(np.percentile(times[side], 95)),
            runs=len(times[side]),
            samples_us=medians[:, side].tolist(),
            layer_us=np.median(tables[side], axis=0),
        )
        for side in (0, 1)
    )
    notes = list(_notes(*(turn.network.notes for turn in rounds[0])))
    if len(profiled) < FEWEST_ROUNDS and a.layer_us.any() and b.layer_us.any():
        count = plural(len(profiled), "round")
        notes.append(f"The layers were profiled in only {count}, so their changes may be noise.")
    return Evidence(
        a=a,
        b=b,
        basis="latency",
        rounds=len(rounds),
        seconds=seconds,
        log_ratio=estimate,
        change_of=lambda old, new: of_rounds(tables[1][:, new].sum(axis=1) - tables[0][:, old].sum(axis=1)),
        notes=notes,
        warnings=[],
    )


def _notes(a: Sequence[str], b: Sequence[str]) -> Iterator[str]:
    for note in dict.fromkeys([*a, *b]):
        yield note if note in a and note in b else f"{'A' if note in a else 'B'}: {note}"


def crowding(rounds: Sequence[Round]) -> Iterator[str]:
    """Warn if other programs competed for the cores.

    Alternating cancels noise only if it affects both sides equally.
    """
    a, b = np.median([[turn.waited for turn in each] for each in rounds], axis=0)
    if max(a, b) >= _MUCH_WAITING:
        first, second = (f"{each:.0%}" if each < _MOST_WAITING_TO_SHOW else "nearly all" for each in (a, b))
        yield (
            f"A waited for a core for {first} of its time and B for {second}, so the ratio may not hold with "
            "cores to spare. Stop other programs, or use fewer --threads."
        )


def _levelled(tables: list[Floats], scale: float) -> list[Floats]:
    """Remove the changes of the machine's speed between rounds, which affect both sides alike.

    `scale` converts from the usual speed in the profiled rounds to the usual speed in all rounds.
    """
    levels = np.sqrt(tables[0].sum(axis=1) * tables[1].sum(axis=1))
    if not levels.all():
        return tables
    return [table * (scale * np.median(levels) / levels)[:, None] for table in tables]


def _layer_table(turns: list[Turn], network: NetworkSummary) -> Floats:
    """A row for each turn, and a column for each layer of `network`."""
    columns = _identities(network)
    rows = []
    for turn in turns:
        times = dict(zip(_identities(turn.network), layer_column(turn.network, "latency"), strict=True))
        rows.append([times.get(column, 0.0) for column in columns])
    return np.array(rows, np.float64)


def _identities(network: NetworkSummary) -> list[object]:
    """An engine may order its layers, and number those that it adds, differently at each load."""
    seen: Counter[object] = Counter()
    identities: list[object] = []
    for layer in network.layers:
        identity = layer.op, layer.own_names
        seen[identity] += 1
        identities.append((identity, seen[identity]))
    return identities
