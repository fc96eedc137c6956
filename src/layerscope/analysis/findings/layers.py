"""Rules on how the time is spread over layers."""

from collections import defaultdict

import numpy as np

from layerscope.analysis.findings.case import Case, Lead, is_reference, lead, listed, name_of, share_of
from layerscope.analysis.findings.quantisation import conversion_advice, float_layers, is_quantised
from layerscope.analysis.network_summary import LayerSummary
from layerscope.analysis.op_kinds import GLUE, HEAVY, Kind
from layerscope.analysis.statistics import FEWEST_RUNS
from layerscope.formats.wording import duration, percent, plural, quantity, significant

_FEWEST_LAYERS = 3
_DOMINANT_LAYER = 0.4
_DOMINANT_OP = 0.3
_MUCH_GLUE = 0.2
_SLOW_RATE = 0.25
_WORTH_A_LOOK = 0.01
_MUCH_LOST_TO_RATE = 0.1
_MACS_A_BYTE = 2.0
_TINY_US = 5.0
_MANY_CALLS = 30
_MUCH_IN_TINY = 0.3


def dominant_layer(case: Case) -> Lead | None:
    if len(case.timed) < _FEWEST_LAYERS:
        return None
    (first, kind), (second, _) = case.timed[:2]
    share = share_of([first])
    if share < max(_DOMINANT_LAYER, 2 * share_of([second])) or first.too_short:
        return None
    if len(case.runs.profiled) >= FEWEST_RUNS and not case.undisturbed([first]):
        return None
    if kind in HEAVY and first.own_names == (first.op,) and case.calls(first) > 1:
        return None  # A trace with no modules has all its convolutions as one layer.
    op = f" ({first.op})" if first.op and first.op != name_of(first) else ""
    work = f" for {quantity(first.macs, 'MAC')}" if first.macs else ""
    return lead(
        "dominant-layer",
        case.stake(share),
        f"{name_of(first)}{op} takes {percent(share)} of the layer time.",
        evidence=f"It takes {duration(case.time_us([first]))}{work}, and the next slowest layer "
        f"{duration(case.time_us([second]))}.",
        next_step=_off_the_reference([first])
        or (
            f"{'Shrink or factorise' if is_quantised(first) else 'Shrink, factorise or quantise'} this layer "
            "before any other."
            if kind in HEAVY
            else "Replace this layer, give it a smaller input, or try an engine with a faster kernel for it."
        ),
        layers=[first],
    )


def dominant_op(case: Case) -> Lead | None:
    """Convolutions and matrix products are meant to dominate. Glue and tiny layers have their own rules."""
    by_op: dict[str, list[LayerSummary]] = defaultdict(list)
    for layer, kind in case.timed:
        if layer.op and kind not in HEAVY + GLUE and not layer.inserted and not _is_tiny(case, layer):
            by_op[layer.op].append(layer)
    op, layers = max(by_op.items(), key=lambda item: share_of(item[1]), default=("", []))
    share = share_of(layers)
    if share < _DOMINANT_OP or len(case.timed) < _FEWEST_LAYERS or len(layers) == len(case.timed):
        return None
    if (single := dominant_layer(case)) and layers[0].name in single.finding.layers:
        return None
    return lead(
        "dominant-op",
        case.stake(share),
        f"{op} takes {percent(share)} of the layer time.",
        evidence=f"That is {duration(case.time_us(layers))} in {plural(len(layers), 'layer')}: "
        f"{listed(map(name_of, layers))}.",
        next_step=_off_the_reference(layers)
        or f"Rewrite the model so that the engine can fuse {op}, or use a cheaper operator.",
        layers=layers,
    )


def glue(case: Case) -> Lead | None:
    found = [
        (layer, kind) for layer, kind in case.timed if _is_glue(layer, kind) and not _is_tiny(case, layer)
    ]
    layers = [layer for layer, _ in found]
    if (share := share_of(layers)) < _MUCH_GLUE:
        return None
    converting = share_of(layer for layer, kind in found if kind in GLUE and kind != "layout") > share / 2
    if converting and float_layers(case):
        return None
    return lead(
        "glue",
        case.stake(share),
        f"{percent(share)} of the layer time only moves or converts data.",
        evidence=f"That is {duration(case.time_us(layers))} in {plural(len(layers), 'layer')}: "
        f"{listed(layer.op or name_of(layer) for layer in layers)}.",
        next_step=conversion_advice(case)
        if converting
        else "Keep one layout from input to output, and replace the operators that force a change of layout.",
        layers=layers,
    )


def low_mac_rate(case: Case) -> Lead | None:
    rated = [layer for layer, kind in case.timed if layer.gmacs_per_s and kind in HEAVY]
    # A float layer is slower than an integer one by nature, so only the kind with more time is compared.
    rated = max(
        ([each for each in rated if is_quantised(each) == side] for side in (False, True)), key=share_of
    )
    if len(rated) < 2:
        return None
    # Use the rate that a large part of the MACs reach, so that one small, fast layer does not set the
    # standard.
    fastest_first = sorted(rated, key=lambda layer: -(layer.gmacs_per_s or 0))
    work = np.cumsum([float(layer.macs or 0) for layer in fastest_first])
    reached = fastest_first[int(np.searchsorted(work, work[-1] / 4))].gmacs_per_s or 0.0
    slow = [
        layer
        for layer in rated
        if (layer.gmacs_per_s or 0) < _SLOW_RATE * reached and share_of([layer]) >= _WORTH_A_LOOK
    ]
    slow = case.undisturbed(slow) if share_of(slow) >= _MUCH_LOST_TO_RATE else []
    lost = sum(share_of([layer]) * (1 - (layer.gmacs_per_s or 0) / reached) for layer in slow)
    if lost < _MUCH_LOST_TO_RATE:
        return None
    rate = sum(layer.macs or 0 for layer in slow) / case.time_us(slow) / 1000
    starved = [layer for layer in slow if layer.bytes and (layer.macs or 0) < _MACS_A_BYTE * layer.bytes]
    less_memory = "batch inputs" if all(map(is_quantised, starved)) else "quantise them, or batch inputs"
    return lead(
        "low-mac-rate",
        case.stake(lost),
        f"{percent(share_of(slow))} of the layer time is in layers with a far lower MAC rate than others.",
        evidence=f"{listed(map(name_of, slow))}: {significant(rate)} GMAC/s, where others reach "
        f"{significant(reached)}.",
        next_step=f"They do few MACs per byte, so they are memory-bound: {less_memory}."
        if share_of(starved) > share_of(slow) / 2
        else "Make their channel counts multiples of 16, avoid groups and dilation, or try another engine.",
        layers=slow,
    )


def tiny_layers(case: Case) -> Lead | None:
    tiny = [layer for layer, _ in case.timed if _is_tiny(case, layer)]
    calls, share = sum(case.calls(layer) for layer in tiny), share_of(tiny)
    if calls < _MANY_CALLS or share < _MUCH_IN_TINY:
        return None
    return lead(
        "tiny-layers",
        case.stake(share),
        f"{percent(share)} of the layer time is in calls so short that dispatch is most of their cost.",
        evidence=f"{calls:,.0f} calls{' per run' if case.network.per_inference else ''} average "
        f"{duration(case.time_us(tiny) / calls)}: {listed(layer.op or name_of(layer) for layer in tiny)}.",
        next_step="Use static shapes so that constants fold, compile the model, or batch inputs.",
        layers=tiny,
    )


def _off_the_reference(layers: list[LayerSummary]) -> str | None:
    """Leave out layers on reference kernels.

    Those are slow by design, so changing the model would not help.
    """
    if all(is_reference(layer.backend) for layer in layers):
        return "CpuRef is a reference backend, not built for speed: run this on CpuAcc or GpuAcc first."
    return None


def _is_glue(layer: LayerSummary, kind: Kind) -> bool:
    is_view = layer.bytes == 0
    return not is_view and (kind in GLUE or (layer.inserted and kind not in HEAVY))


def _is_tiny(case: Case, layer: LayerSummary) -> bool:
    return case.time_us([layer]) < _TINY_US * case.calls(layer)
