"""Evidence from two models that were run in alternation.

Runs within a process are correlated, and each load of a model has a speed of its own. So the unit is the
round: a fresh load of both sides, which gives one ratio.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layerscope.analysis.diff.evidence import Evidence, SideEvidence, layer_column, on_device
from layerscope.analysis.diff.verdict import gate_outcome, ratio_bounds, verdict_of
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.statistics import Estimate, of_rounds, paired_log_ratio
from layerscope.records.definitions import Machine

_TIGHT = 1 / 3
_MUCH_WAITING = 0.15


@dataclass(frozen=True, eq=False)
class Turn:
    """One side's part in a round."""

    network: NetworkSummary
    machine: Machine | None
    blocks: list[Floats]
    """Times of plain runs, in microseconds. Each block ran next to the other side's of the same position."""
    warmup: int = 0
    """How many runs it would have been enough to warm up with."""
    waited: float = 0.0
    """The part of its plain runs' time for which a thread was waiting for a core."""


Round = tuple[Turn, Turn]


def log_ratio(rounds: Sequence[Round]) -> Estimate:
    return of_rounds([paired_log_ratio(a.blocks, b.blocks) for a, b in rounds])


def is_settled(rounds: Sequence[Round], threshold: float | None) -> bool:
    """Whether more rounds would change neither the verdict, the gate nor, much, the ratio."""
    if not rounds or (bounds := ratio_bounds(estimate := log_ratio(rounds))) is None:
        return False
    if threshold is not None and gate_outcome(bounds, threshold) == "inconclusive":
        return False
    verdict, reach = verdict_of(math.exp(estimate.value), bounds), math.log(bounds[1]) - estimate.value
    # Each look at the data is a chance to stop on a fluke, so a change must clear 0 with much to spare.
    return verdict == "same" or (verdict != "inconclusive" and reach <= _TIGHT * abs(estimate.value))


def evidence_of_rounds(rounds: Sequence[Round]) -> Evidence:
    estimate = log_ratio(rounds)
    medians = np.array([[np.median(np.concatenate(turn.blocks)) for turn in each] for each in rounds])
    level = float(np.median(np.sqrt(medians.prod(axis=1))))
    device = on_device(rounds[0][0].network, rounds[0][1].network)
    tables = _levelled([_layer_table([each[side] for each in rounds], device) for side in (0, 1)])
    a, b = (
        SideEvidence(
            network=rounds[0][side].network,
            machine=rounds[0][side].machine,
            time_us=level * math.exp(estimate.value * (side - 0.5)),
            runs=sum(len(block) for each in rounds for block in each[side].blocks),
            samples_us=medians[:, side].tolist(),
            layer_us=np.array([of_rounds(column).value for column in tables[side].T]),
        )
        for side in (0, 1)
    )
    return Evidence(
        a=a,
        b=b,
        basis="latency",
        rounds=len(rounds),
        log_ratio=estimate,
        change_of=lambda old, new: of_rounds(tables[1][:, new].sum(axis=1) - tables[0][:, old].sum(axis=1)),
        notes=list(_notes(a.network.notes, b.network.notes)),
        warnings=list(_crowding(rounds)),
    )


def _notes(a: Sequence[str], b: Sequence[str]) -> Iterator[str]:
    for note in dict.fromkeys([*a, *b]):
        yield note if note in a and note in b else f"{'A' if note in a else 'B'}: {note}"


def _crowding(rounds: Sequence[Round]) -> Iterator[str]:
    """Taking turns cancels a disturbance only if it hits both sides alike."""
    a, b = np.minimum(np.median([[turn.waited for turn in each] for each in rounds], axis=0), 1)
    if max(a, b) >= _MUCH_WAITING:
        yield (
            f"A waited for a core for {a:.0%} of its time and B for {b:.0%}, so the ratio may not hold with "
            "cores to spare. Stop other programs, or use fewer --threads."
        )


def _levelled(tables: list[Floats]) -> list[Floats]:
    """The machine's own speed changes from round to round, for both sides alike: take that out."""
    levels = np.sqrt(tables[0].sum(axis=1) * tables[1].sum(axis=1))
    return [table * (np.median(levels) / levels)[:, None] for table in tables] if levels.all() else tables


def _layer_table(turns: list[Turn], device: bool) -> Floats:
    """A row for each round, and a column for each layer of the first."""
    columns = _identities(turns[0].network)
    rows = []
    for turn in turns:
        times = dict(
            zip(_identities(turn.network), layer_column(turn.network, "latency", device), strict=True)
        )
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
