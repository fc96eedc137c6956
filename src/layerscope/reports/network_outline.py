"""What a report says about one network, whichever text view lays it out."""

from collections.abc import Iterator
from dataclasses import replace

from layerscope.analysis.generation.summary import Generation
from layerscope.analysis.network_summary import LeftOut, NetworkSummary
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import duration, first_few, percent, plural, quantity
from layerscope.records.definitions import Machine
from layerscope.reports.document import Element, Facts, Heading, Remark
from layerscope.reports.generation_outline import context_elements, generation_facts
from layerscope.reports.layer_grid import layer_elements
from layerscope.reports.resource_outline import resource_facts, savings_elements
from layerscope.reports.shape_grid import overhead, shape_elements, supported_percentiles
from layerscope.reports.view import ROWS_OF_A_PHASE, ViewOptions

_MOST_INPUTS = 6
_REASONS = {"warmup": "warm-up", "profiled": "profiled", "disturbed": "slowed by layerscope"}


def network_elements(network: NetworkSummary, summary: Summary, options: ViewOptions) -> Iterator[Element]:
    yield Heading(network.label, describe_engine(network, summary.machine))
    if generation := summary.generation_of(network):
        yield from _generating(network, generation, options)
        return
    yield Facts(network_facts(network))
    yield from (Remark(note, "quiet") for note in network.notes)
    yield from shape_elements(network)
    yield from layer_elements(network, options)
    yield from savings_elements(network, options)


def _generating(network: NetworkSummary, generation: Generation, options: ViewOptions) -> Iterator[Element]:
    """Report each phase separately, since one latency or table over both would describe neither."""
    of_the_model = [
        fact for fact in network_facts(network) if fact[0] in ("Start-up", "Settings", "Memory", "Limits")
    ]
    yield Facts(generation_facts(generation) + of_the_model)
    yield from (Remark(note, "quiet") for note in (*generation.notes, *network.notes))
    if options.top is None and not options.phase:
        options = replace(options, top=ROWS_OF_A_PHASE)
    for group in network.shape_groups:
        if group.phase and options.phase in (None, group.phase):
            alone = network.in_phase(group.phase)
            yield Heading(
                group.phase.capitalize(), f"{percent(group.share)} of the model's time" if group.share else ""
            )
            facts = network_facts(alone)
            yield Facts(
                facts if options.phase else [fact for fact in facts if fact[0] in ("Latency", "Profiled")]
            )
            yield from layer_elements(alone, options)
    if options.phase != "prefill":
        yield from context_elements(generation)


def describe_engine(network: NetworkSummary, machine: Machine | None) -> str:
    parts = [
        network.pid and f"process {network.pid}",
        " ".join(filter(None, (network.engine, network.engine_version))),
        plural(network.threads, "thread") if network.threads else None,
        machine and machine.cpu,
        machine and _cores(machine),
    ]
    return ", ".join(str(part) for part in parts if part)


def _cores(machine: Machine) -> str | None:
    kinds = [plural(len(cores), f"{kind} core") for kind, cores in machine.core_kinds.items()]
    return " and ".join(kinds) or (plural(machine.cores, "core") if machine.cores else None)


def network_facts(network: NetworkSummary) -> list[tuple[str, str]]:
    facts = {
        "Latency": _latency(network),
        "Paced": _paced(network),
        "Profiled": _profiled(network),
        "Start-up": _start_up(network),
        "Left out": ", ".join(map(_left_out, network.left_out)) if network.latency or network.warmup else "",
        "Inputs": first_few(list(map(str, network.inputs)), _MOST_INPUTS),
        "Settings": ", ".join(f"{key}={value}" for key, value in network.settings.items()),
        "Work": _work(network),
        **resource_facts(network),
    }
    return [(label, text) for label, text in facts.items() if text]


def _latency(network: NetworkSummary) -> str:
    if not (latency := network.latency):
        return "never ran" if network.inferences == 0 else "unknown: there are no runs without a profiler"
    known = {"min": latency.min_us} | supported_percentiles(latency)
    spread = ", ".join(f"{name} {duration(time)}" for name, time in known.items())
    runs = plural(latency.count, "run") + (" of all shapes" if network.shapes_vary else "")
    return f"{duration(latency.median_us)} median ({spread}), {runs}"


def _paced(network: NetworkSummary) -> str:
    if not (pacing := network.pacing):
        return ""
    text = f"{pacing.rate_hz:g} Hz, missed {pacing.missed:,} of {plural(pacing.frames, 'deadline')}"
    if pacing.cpu_cores is None:
        return text
    return (
        f"{text}, {duration(pacing.cpu_us)} of CPU time per inference ({percent(pacing.cpu_cores)} of a core)"
    )


def _profiled(network: NetworkSummary) -> str:
    parts = []
    if network.profiled_us is not None:
        parts.append(f"{duration(network.profiled_us)} mean")
    if network.profiled_inferences:
        parts.append(plural(network.profiled_inferences, "run"))
    if network.overhead_ratio is not None:
        parts.append(f"profiler overhead {overhead(network.overhead_ratio)}")
    return ", ".join(parts)


def _start_up(network: NetworkSummary) -> str:
    times = {"load": network.load_us, "first run": network.first_run_us}
    return ", ".join(f"{label} {duration(time)}" for label, time in times.items() if time is not None)


def _left_out(runs: LeftOut) -> str:
    slowest = "up to " if runs.count > 1 else ""
    return f"{runs.count:,} {_REASONS[runs.reason]} ({slowest}{duration(runs.max_us)})"


def _work(network: NetworkSummary) -> str:
    if not network.macs:
        return ""
    work = quantity(network.macs, "MAC") + (
        " per inference" if network.work_is_per_inference else " in total"
    )
    if network.gmacs_per_s:
        work += f", {quantity(network.gmacs_per_s * 1e9, 'MAC/s')}"
    uncounted = sum(layer.macs is None and bool(layer.calls) for layer in network.layers)
    return work + (f" ({plural(uncounted, 'layer')} not counted)" if uncounted else "")
