"""Advice on what to change.

Each rule examines a shape group, a network or the capture, and returns a Lead or None.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from layerscope.analysis.findings import (
    blocks,
    boards,
    devices,
    generation,
    layers,
    outside_models,
    quantisation,
    resources,
    timing,
    trust,
)
from layerscope.analysis.findings.case import Case, Lead
from layerscope.analysis.networks import NetworkAnalysis
from layerscope.analysis.runs import rests_on_a_cold_run
from layerscope.analysis.summary import Finding, Summary
from layerscope.records.capture_data import CaptureData

MOST_FINDINGS = 5

_WORTH_ADVICE = 0.02
"""As a fraction of all networks' time. Smaller networks and shape groups get no advice about their layers."""

LAYER_RULES = (
    layers.dominant_layer,
    layers.dominant_op,
    layers.glue,
    layers.low_mac_rate,
    layers.tiny_layers,
    quantisation.float_layers,
    blocks.slow_block,
)
GROUP_RULES = (
    devices.cpu_fallback,
    devices.backend_switches,
    trust.high_overhead,
    trust.unattributed_time,
)
TIMING_RULES = (timing.cold_start, timing.latency_shift, timing.long_tail)
NETWORK_RULES = (resources.too_many_threads, trust.busy_machine)
PHASE_RULES = {
    "prefill": (generation.prompt_logits,),
    "decode": (
        generation.weight_traffic,
        generation.output_head,
        generation.no_cache,
        generation.cache_copied,
        generation.token_outside_model,
    ),
}
_SAYS_MORE_THAN = {
    "output-head": "dominant-layer",
    "prompt-logits": "dominant-layer",
    "token-outside-model": "outside-models",
}
CAPTURE_RULES = (
    boards.throttled,
    boards.little_cores,
    outside_models.outside_models,
    resources.memory_growth,
    trust.lost_events,
)


def find(capture: CaptureData, summary: Summary, analyses: Sequence[NetworkAnalysis]) -> list[Finding]:
    """Return the findings that affect the most time over the whole capture, largest first."""
    leads = [*filter(None, (rule(capture, summary) for rule in CAPTURE_RULES))]
    cases = [(Case(capture, each.definition, each.summary, each.runs), each) for each in analyses]
    least_stake = _WORTH_ADVICE * sum(case.stake(1) for case, _ in cases)
    # Several workers or shapes of one model give the same lead. The one with the most at stake is shown.
    alike: dict[object, list[Lead]] = defaultdict(list)
    for whole, analysis in cases:
        network = whole.network
        found = [*_leads(whole, analysis, least_stake), *_phase_leads(whole, analysis, summary)]
        for shape, (stake_us, finding, _) in found:
            message = _prefix(network.label if len(cases) > 1 else None, shape) + finding.message
            finding = replace(finding, network=network.label, shape_group=shape, message=message)
            subject = finding.layers[:1] if finding.id == "dominant-layer" else ()
            model = network.name, network.engine, network.model_sha256
            alike[model, finding.id, subject].append(Lead(stake_us, finding))
    for same in alike.values():
        leads.append(Lead(sum(each.stake_us for each in same), max(same, key=_stake).finding))
    said = {(_SAYS_MORE_THAN.get(each.finding.id), each.finding.layers) for each in leads}
    leads = [each for each in leads if (each.finding.id, each.finding.layers) not in said]
    return [lead.finding for lead in sorted(leads, key=_stake, reverse=True)[:MOST_FINDINGS]]


def _layers_can_be_blamed(case: Case) -> bool:
    """Whether layer times are reliable enough for advice.

    Means alone cannot separate a layer from a wait for a core.
    """
    has_only_means = case.definition.id in case.capture.averages
    return not rests_on_a_cold_run(case.definition, case.runs) and not (
        has_only_means and case.means_are_disturbed
    )


def _prefix(network: str | None, shape: str | None) -> str:
    if shape:
        return f"{network} at {shape}: " if network else f"At {shape}: "
    return f"{network}: " if network else ""


def _stake(lead: Lead) -> float:
    return lead.stake_us


def _phase_leads(whole: Case, analysis: NetworkAnalysis, summary: Summary) -> Iterator[tuple[str, Lead]]:
    if not (generated := summary.generation_of(whole.network)):
        return
    for runs, network in analysis.groups:
        if runs.group and (phase := runs.group.phase):
            case = Case(whole.capture, whole.definition, network, runs)
            yield from ((phase, lead) for rule in PHASE_RULES[phase] if (lead := rule(case, generated)))


def _leads(whole: Case, analysis: NetworkAnalysis, least_stake: float) -> Iterator[tuple[str | None, Lead]]:
    """One network's leads, each with the label of its shape group if the network has several."""
    groups = [Case(whole.capture, whole.definition, summary, runs) for runs, summary in analysis.groups]
    if not whole.network.shapes_vary:
        groups = [whole]
    # An engine that averages its layer times over all shapes leaves only the whole network to judge.
    with_layers = [case for case in groups if case.timed] or [whole]
    applied: list[tuple[Case, Sequence[Callable[[Case], Lead | None]]]] = [(whole, NETWORK_RULES)]
    for case in with_layers:
        if case.stake(1) >= least_stake and _layers_can_be_blamed(case):
            applied.append((case, LAYER_RULES))
    applied += [
        (case, GROUP_RULES) for case in with_layers if case.stake(1) >= _WORTH_ADVICE * whole.stake(1)
    ]
    applied += [(case, TIMING_RULES) for case in groups]
    for case, rules in applied:
        shape = case.runs.group.label if case.runs.group else None
        for lead in filter(None, (rule(case) for rule in rules)):
            finding = replace(lead.finding, positions=tuple(case.positions(lead.layers)))
            yield shape, lead._replace(finding=finding)
