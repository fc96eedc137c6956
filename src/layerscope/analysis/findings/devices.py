"""Rules on where layers run."""

from itertools import pairwise

from layerscope.analysis.findings.case import Case, Lead, is_reference, lead, listed, name_of
from layerscope.analysis.network_summary import LayerSummary
from layerscope.analysis.op_kinds import GLUE
from layerscope.formats.wording import duration, percent, plural

_MUCH_ON_CPU = 0.1
_MANY_SWITCHES = 4
_WORTH_A_SWITCH = 0.002
_UNITS_OF_ONE_DEVICE = {"dpu", "shave", "sw", "dma"}


def cpu_fallback(case: Case) -> Lead | None:
    layers = _placed(case)
    best = max((_rank(layer.backend) for layer in layers), default=0)
    asked = case.network.settings.get("provider") or case.network.settings.get("device")
    fallen = [layer for layer in layers if _rank(layer.backend) < max(best, _rank(asked) if asked else 0)]
    fallen.sort(key=lambda layer: -_host_us(layer))
    time_us = sum(map(_host_us, fallen))
    if not time_us or (share := time_us / _whole_us(case)) < _MUCH_ON_CPU:
        return None
    used = listed(layer.backend or "" for layer in layers if _rank(layer.backend) == best)
    return lead(
        "cpu-fallback",
        case.stake(share),
        f"{percent(share)} of the layer time falls back from {asked if len(fallen) == len(layers) else used} "
        f"to {listed(layer.backend or '' for layer in fallen)}.",
        evidence=f"That is {duration(time_us)} in {plural(len(fallen), 'layer')}: "
        f"{listed(layer.op or name_of(layer) for layer in fallen)}.",
        next_step="Offload more of the blocks with -ngl, if the device has the memory."
        if "offloaded" in case.kinds
        else "Replace these operators, or change their types, so that the faster backend takes them.",
        layers=fallen,
    )


def backend_switches(case: Case) -> Lead | None:
    """Shape arithmetic stays on the CPU by design, so only layers that take some time count."""
    whole = _whole_us(case)
    layers = [layer for layer in _placed(case) if _spent_us(layer) >= _WORTH_A_SWITCH * whole > 0]
    switches = [(before, after) for before, after in pairwise(layers) if before.backend != after.backend]
    if len(switches) < _MANY_SWITCHES:
        return None
    main = max(
        {layer.backend for layer in layers},
        key=lambda name: (_rank(name), sum(each.backend == name for each in layers), name),
    )
    strays = [after for _, after in switches if after.backend != main]
    copies = sum(_spent_us(layer) for layer, kind in case.timed if kind in GLUE)
    return lead(
        "backend-switches",
        case.stake((copies + sum(map(_spent_us, strays))) / whole / 2),
        f"A run switches {len(switches):,} times between {listed(layer.backend or '' for layer in layers)}.",
        evidence=f"It leaves {main} at {listed(map(name_of, strays))}. A switch can copy tensors and wait.",
        next_step="Replace those layers or move them to the model's ends, or try one backend alone.",
        layers=strays,
    )


def _placed(case: Case) -> list[LayerSummary]:
    """In execution order, the layers that compute on a known backend."""
    # Beside a device, the host allocates, copies and launches under all sorts of operator names.
    chores = (*GLUE, "other") if case.network.basis == "device" else ("layout",)
    return [
        layer
        for layer, kind in zip(case.network.layers, case.kinds, strict=True)
        if layer.backend
        and layer.backend.lower() not in _UNITS_OF_ONE_DEVICE
        and (kind not in chores or layer.device_us)
    ]


def _rank(backend: str | None) -> int:
    """Rank a backend: reference kernels are lowest, then the default CPU kernels that an engine falls back
    to.
    """
    return 0 if is_reference(backend) else 1 if (backend or "").lower().startswith(("cpu", "builtin")) else 2


def _host_us(layer: LayerSummary) -> float:
    return layer.corrected_us or layer.time_us("measured") or 0.0


def _spent_us(layer: LayerSummary) -> float:
    return max(_host_us(layer), layer.device_us or 0.0)


def _whole_us(case: Case) -> float:
    return sum(map(_spent_us, case.network.layers))
