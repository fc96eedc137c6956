"""From a recording to its summary."""

from layerscope.analysis.counters import summarise_counters
from layerscope.analysis.findings import find
from layerscope.analysis.networks import summarise_network
from layerscope.analysis.runs import Warmup, check_warmup
from layerscope.analysis.scopes import summarise_scopes
from layerscope.analysis.summary import LossSummary, Summary, summarise_machine
from layerscope.records.recording import Recording


def summarise(recording: Recording, warmup: Warmup = "auto") -> Summary:
    check_warmup(warmup)
    summary = Summary(
        format=recording.format,
        complete=recording.complete,
        lost_events=recording.lost_events,
        losses=[LossSummary(events=each.events, reason=each.reason) for each in recording.losses],
        notes=[note.text for note in recording.notes],
        machine=summarise_machine(recording.machine),
        networks=[summarise_network(recording, network, warmup) for network in recording.networks],
        scopes=summarise_scopes(recording),
        counters=summarise_counters(recording),
    )
    summary.findings = find(recording, summary, warmup)
    return summary
