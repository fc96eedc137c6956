"""What to change. Each rule looks at one network or at the whole capture, and gives a lead or None."""

from collections.abc import Iterator

from msgspec.structs import replace

from layerscope.analysis.findings import devices, layers, outside_models, resources, timing, trust
from layerscope.analysis.findings.case import Case, Lead
from layerscope.analysis.runs import Warmup, rests_on_a_cold_run
from layerscope.analysis.summary import Finding, Summary
from layerscope.records.capture_data import CaptureData

MOST_FINDINGS = 5

_WORTH_ADVICE = 0.02
"""Of all networks' time. The layers of a smaller network, such as a loss, are not worth changing."""

LAYER_RULES = (
    layers.dominant_layer,
    layers.dominant_op,
    layers.glue,
    layers.low_mac_rate,
    layers.tiny_layers,
)
NETWORK_RULES = (
    devices.cpu_fallback,
    devices.backend_switches,
    timing.cold_start,
    timing.latency_shift,
    timing.long_tail,
    resources.too_many_threads,
    trust.busy_machine,
    trust.high_overhead,
    trust.unattributed_time,
)
CAPTURE_RULES = (outside_models.outside_models, resources.memory_growth, trust.lost_events)


def find(capture: CaptureData, summary: Summary, warmup: Warmup) -> list[Finding]:
    """Those with the most time at stake over the whole capture, most first."""
    leads = sorted(_leads(capture, summary, warmup), key=lambda lead: -lead.stake_us)
    return [lead.finding for lead in leads[:MOST_FINDINGS]]


def _leads(capture: CaptureData, summary: Summary, warmup: Warmup) -> Iterator[Lead]:
    yield from filter(None, (rule(capture, summary) for rule in CAPTURE_RULES))
    cases = [Case(capture, *each, warmup) for each in zip(capture.networks, summary.networks, strict=True)]
    whole = sum(case.stake(1) for case in cases)
    told: set[object] = set()
    # A model that several workers load gives the same leads in each: the busiest speaks for all.
    for case in sorted(cases, key=lambda each: -each.stake(1)):
        network = case.network
        matters = case.stake(1) >= _WORTH_ADVICE * whole and not rests_on_a_cold_run(
            case.definition, case.runs
        )
        for lead in filter(None, (rule(case) for rule in (LAYER_RULES if matters else ()) + NETWORK_RULES)):
            if (key := (network.name, network.engine, lead.finding.id, lead.finding.layers[:1])) not in told:
                told.add(key)
                message = f"{network.label}: " * (len(cases) > 1) + lead.finding.message
                yield Lead(lead.stake_us, replace(lead.finding, network=network.label, message=message))
