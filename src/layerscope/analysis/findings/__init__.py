"""What to change. Each rule looks at one network or at the whole capture, and gives a lead or None."""

from collections.abc import Iterator

from msgspec.structs import replace

from layerscope.analysis.findings import devices, layers, resources, timing, trust
from layerscope.analysis.findings.case import Case, Lead
from layerscope.analysis.runs import Warmup, rests_on_a_cold_run
from layerscope.analysis.summary import Finding, Summary
from layerscope.records.recording import Recording

MOST_FINDINGS = 5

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
CAPTURE_RULES = (resources.memory_growth, trust.lost_events)


def find(recording: Recording, summary: Summary, warmup: Warmup) -> list[Finding]:
    """Those with the most time at stake over the whole capture, most first."""
    leads = sorted(_leads(recording, summary, warmup), key=lambda lead: -lead.stake_us)
    return [lead.finding for lead in leads[:MOST_FINDINGS]]


def _leads(recording: Recording, summary: Summary, warmup: Warmup) -> Iterator[Lead]:
    yield from filter(None, (rule(recording, summary) for rule in CAPTURE_RULES))
    for network, figures in zip(recording.networks, summary.networks, strict=True):
        case = Case(recording, network, figures, warmup)
        rules = NETWORK_RULES if rests_on_a_cold_run(network, case.runs) else LAYER_RULES + NETWORK_RULES
        for lead in filter(None, (rule(case) for rule in rules)):
            named = f"{figures.label}: " if len(recording.networks) > 1 else ""
            finding = replace(lead.finding, network=figures.label, message=named + lead.finding.message)
            yield Lead(lead.stake_us, finding)
