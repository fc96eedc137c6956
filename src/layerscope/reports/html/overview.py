"""The first screen: headline figures, time by operator, and findings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layerscope.analysis.generation.summary import Generation
from layerscope.analysis.grouping import Group
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.shape_groups import Phase
from layerscope.analysis.shortening import shortened
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import UNKNOWN, duration, percent, plural, quantity, significant
from layerscope.reports.html.palette import OTHER
from layerscope.reports.layer_grid import layer_label
from layerscope.reports.shape_grid import overhead, supported_percentiles

_MOST_TILES = 6


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class OperatorShare:
    name: str
    colour: str
    share: float
    time_us: float | None
    layers: list[int]


def tiles(network: NetworkSummary, generation: Generation | None, phase: Phase | None) -> list[Tile]:
    candidates = (_latency, _spread, _overhead, _layer_time, _work, _start_up, _slowest_layer)
    if not generation:
        return [tile for make in candidates if (tile := make(network))][:_MOST_TILES]
    # A latency over both phases would describe neither.
    of_a_pass = [replace(_latency(network), label=f"{phase.capitalize()} pass")] if phase else []
    later = filter(None, (_layer_time(network), _overhead(network), _start_up(network)))
    return [*_generation_tiles(generation), *of_a_pass, *later][:_MOST_TILES]


def operator_shares(groups: list[Group], colours: list[str]) -> list[OperatorShare]:
    """The operators that have a colour, and then the rest as one."""
    timed = [(colours[group.layers[0]], group) for group in groups if group.share]
    parts = [(group.name, colour, [group]) for colour, group in timed if colour != OTHER]
    if rest := [group for colour, group in timed if colour == OTHER]:
        parts.append((rest[0].name if len(rest) == 1 else f"{len(rest):,} others", OTHER, rest))
    return [
        OperatorShare(
            name,
            colour,
            sum(group.share or 0.0 for group in members),
            sum(group.time_us or 0.0 for group in members) or None,
            [index for group in members for index in group.layers],
        )
        for name, colour, members in parts
    ]


def machine_facts(summary: Summary) -> list[tuple[str, str]]:
    facts: dict[str, object] = {"Format": summary.format}
    if machine := summary.machine:
        processor = (machine.cpu, machine.architecture, machine.cores and plural(machine.cores, "core"))
        facts |= {
            "Recorded": machine.recorded_at,
            "Host": machine.host,
            "Processor": ", ".join(str(part) for part in processor if part),
            "Memory": machine.memory_bytes and quantity(machine.memory_bytes, "B"),
            "System": machine.system,
            "Versions": ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
        }
    facts["Lost events"] = f"{summary.lost_events:,}" if summary.lost_events else "none"
    return [(label, str(value)) for label, value in facts.items() if value]


def _generation_tiles(generation: Generation) -> Iterator[Tile]:
    def rate(tokens_per_s: float | None) -> str:
        return f", {significant(tokens_per_s)} tokens/s" if tokens_per_s else ""

    if first := generation.first_token:
        yield Tile("First token", duration(first.median_us), f"median of {plural(first.count, 'request')}")
    if later := generation.per_token:
        yield Tile("Per token", duration(later.median_us), f"median{rate(generation.decode_tokens_per_s)}")
        if generation.outside_us is not None and later.mean_us:
            share = percent(generation.outside_us / later.mean_us)
            yield Tile("Outside the model", share, f"{duration(generation.outside_us)} a token")


def _latency(network: NetworkSummary) -> Tile:
    if latency := network.latency:
        runs = plural(latency.count, "run") + (" of all shapes" if network.shapes_vary else "")
        return Tile("Latency", duration(latency.median_us), f"median of {runs}")
    if network.profiled_us is not None:
        runs = f" of {plural(network.profiled_inferences, 'run')}" if network.profiled_inferences else ""
        return Tile("Profiled run", duration(network.profiled_us), f"mean{runs}")
    return Tile("Latency", UNKNOWN, "never ran" if network.inferences == 0 else "no whole run was timed")


def _spread(network: NetworkSummary) -> Tile | None:
    if not (latency := network.latency) or latency.count < 2:
        return None
    known, least = supported_percentiles(latency), f"min {duration(latency.min_us)}"
    if "p95" not in known:
        return Tile("Slowest run", duration(latency.max_us), least)
    note = f"{least}, p99 {duration(known['p99'])}" if "p99" in known else least
    return Tile("95th percentile", duration(latency.p95_us), note)


def _overhead(network: NetworkSummary) -> Tile | None:
    if network.overhead_ratio is not None:
        note = f"{duration(network.profiled_us)} mean when profiled"
        return Tile("Profiler overhead", overhead(network.overhead_ratio), note)
    if network.profiled_us is not None and not network.latency:
        return Tile("Profiler overhead", UNKNOWN, "no run without the profiler")
    return None


def _layer_time(network: NetworkSummary) -> Tile | None:
    if network.has_only_ticks:
        ticks = sum(layer.ticks or 0 for layer in network.layers)
        return Tile(
            "In layers", f"{ticks:,.0f}", f"{network.tick_unit}, in {plural(len(network.layers), 'layer')}"
        )
    times = [time for layer in network.layers if (time := layer.time_us(network.basis)) is not None]
    if not times:
        return None
    note = plural(len(network.layers), "layer") + ("" if network.per_inference else ", over all runs")
    if network.unattributed_us is not None and network.profiled_us:
        note += f", {percent(network.unattributed_us / network.profiled_us)} unattributed"
    label = "In layers" if network.basis == "measured" else f"In layers, {network.basis}"
    return Tile(label, duration(sum(times)), note)


def _work(network: NetworkSummary) -> Tile | None:
    if not network.macs:
        return None
    note = "an inference" if network.work_is_per_inference else "in all"
    if network.gmacs_per_s:
        note = f"at {quantity(network.gmacs_per_s * 1e9, 'MAC/s')}"
    return Tile("Work, estimated", quantity(network.macs, "MAC"), note)


def _start_up(network: NetworkSummary) -> Tile | None:
    if network.first_run_us is None:
        return None
    note = (
        f"after {duration(network.load_us)} to load" if network.load_us is not None else "load time unknown"
    )
    return Tile("First run", duration(network.first_run_us), note)


def _slowest_layer(network: NetworkSummary) -> Tile | None:
    slowest = max(network.layers, key=lambda layer: layer.share or 0.0, default=None)
    if not slowest or not slowest.share:
        return None
    value = percent(slowest.share) if network.has_only_ticks else duration(slowest.time_us(network.basis))
    return Tile("Slowest layer", value, shortened(layer_label(slowest), 28))
