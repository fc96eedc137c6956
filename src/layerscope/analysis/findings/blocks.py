"""The finding that one of a network's repeated blocks is much slower than the others."""

from collections import defaultdict

import numpy as np

from layerscope.analysis.findings.case import Case, Lead, lead, listed
from layerscope.analysis.statistics import FEWEST_RUNS
from layerscope.formats.wording import duration, significant

_FEWEST_PEERS = 3
_MUCH_SLOWER = 1.5
_LEAST_EXCESS = 0.03
"""As a fraction of the total layer time."""


def slow_block(case: Case) -> Lead | None:
    """Peers are the layers of one role that do the same work. Fast runs are compared, to avoid stalls."""
    layers = case.network.layers
    if (
        len(case.runs.profiled) < FEWEST_RUNS
        or case.network.basis == "device"
        or not any(each.block for each in layers)
    ):
        return None
    if case.by_run is None:
        return None
    floors = np.quantile(case.by_run, 0.1, axis=0, method="lower") / 1000
    roles: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, layer in enumerate(layers):
        if layer.block is not None and layer.calls:
            roles[layer.role][layer.block].append(index)
    excess: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for role, blocks in roles.items():
        peers: dict[object, dict[str, float]] = defaultdict(dict)
        for block, members in blocks.items():
            macs = sum(layers[index].macs or 0 for index in members)
            shapes = max(
                ([each.shape or () for each in layers[index].inputs[:1]] for index in members), default=[]
            )
            peers[macs, repr(shapes)][block] = float(floors[members].sum())
        for times in (each for each in peers.values() if len(each) >= _FEWEST_PEERS):
            usual = float(np.median(list(times.values())))
            for block, time in times.items():
                excess[block][role] = time, usual
    if not excess:
        return None
    block = max(excess, key=lambda each: sum(time - usual for time, usual in excess[each].values()))
    time, usual = np.sum(list(excess[block].values()), axis=0).tolist()
    if not usual or time < _MUCH_SLOWER * usual or time - usual < _LEAST_EXCESS * floors.sum():
        return None
    extra = {role: own - typical for role, (own, typical) in excess[block].items()}
    worst = [
        role for role in sorted(extra, key=extra.__getitem__, reverse=True) if 5 * extra[role] >= time - usual
    ]
    return lead(
        "slow-block",
        case.stake((time - usual) / floors.sum()),
        f"Block {block} takes {significant(time / usual)} times as long as its peers, for the same work.",
        evidence=f"In fast runs it takes {duration(time)}, and a typical block {duration(usual)}."
        + (f" Most of the difference is in {listed(worst)}." if worst else ""),
        next_step="See what differs in that block: a layer left unquantised or unfused, another backend, or "
        "denormal weights.",
        layers=[layers[index] for role in worst for index in roles[role][block]],
    )
