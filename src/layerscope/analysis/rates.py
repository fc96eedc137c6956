"""Withholds MAC rates that no processor reaches. They mean that the engine skipped work that we counted."""

import re

from msgspec.structs import replace

from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.formats.wording import plural
from layerscope.records.definitions import Machine

_FASTEST_CORE_GMACS = 5000
"""Above a matrix unit's 1,024 integer MACs a cycle at 4 GHz."""
_MOST_CORES = 256
_CPU_BACKEND = re.compile(r"cpu|xnnpack|builtin", re.IGNORECASE)


def without_impossible_rates(network: NetworkSummary, machine: Machine | None) -> NetworkSummary:
    fastest = _FASTEST_CORE_GMACS * (network.threads or (machine and machine.cores) or _MOST_CORES)

    def is_impossible(layer: LayerSummary) -> bool:
        return (layer.gmacs_per_s or 0) > fastest and is_on_the_cpu(layer)

    count = sum(map(is_impossible, network.layers))
    too_fast = (network.gmacs_per_s or 0) > fastest and all(map(is_on_the_cpu, network.layers))
    if not count and not too_fast:
        return network
    note = (
        f"No processor reaches the MAC rate of {plural(count, 'layer') if count else 'this network'}, "
        "so it is left out. The engine must have skipped some of the work that was counted."
    )
    return replace(
        network,
        gmacs_per_s=None,
        layers=[replace(each, gmacs_per_s=None) if is_impossible(each) else each for each in network.layers],
        notes=(*network.notes, note),
    )


def is_on_the_cpu(layer: LayerSummary) -> bool:
    return layer.device_us is None and is_cpu_backend(layer.backend)


def is_cpu_backend(backend: str | None) -> bool:
    return bool(_CPU_BACKEND.match(backend or ""))
