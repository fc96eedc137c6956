"""Builds the summary of a capture."""

from layerscope.analysis.counters import summarise_counters
from layerscope.analysis.findings import find
from layerscope.analysis.generation.summarise import functions_between_steps, summarise_generation
from layerscope.analysis.networks import analyse_network
from layerscope.analysis.runs import Warmup, check_warmup
from layerscope.analysis.scopes import summarise_scopes
from layerscope.analysis.stacks.call_tree import call_tree
from layerscope.analysis.stacks.functions import split_time, summarise_functions
from layerscope.analysis.stacks.sampled_time import sampled_time
from layerscope.analysis.summary import LossSummary, Summary, summarise_machine
from layerscope.records.capture_data import CaptureData


def summarise(capture: CaptureData, warmup: Warmup = "auto") -> Summary:
    check_warmup(warmup)
    networks = [analyse_network(capture, network, warmup) for network in capture.networks]
    summary = Summary(
        format=capture.format,
        complete=capture.complete,
        sound=capture.sound,
        lost_events=capture.lost_events,
        losses=[LossSummary(events=each.events, reason=each.reason) for each in capture.losses],
        notes=[note.text for note in capture.notes],
        machine=summarise_machine(capture.machine),
        networks=[each.summary for each in networks],
        generation=[
            found for each in networks if (found := summarise_generation(capture, each.runs, each.summary))
        ],
        scopes=summarise_scopes(capture),
        counters=summarise_counters(capture),
    )
    if len(capture.stack_samples):
        sampled = sampled_time(capture)
        summary.functions = summarise_functions(sampled)
        summary.time_split = split_time(capture, sampled)
        summary.call_tree = call_tree(sampled, summary.networks, brief=True, least_share=0.005)
        for each in networks:
            if each.runs.steps and (found := summary.generation_of(each.summary)) and found.most_at_once == 1:
                found.outside_functions = functions_between_steps(capture, each.runs.steps, sampled)
    if summary.sound and not any(network.has_only_ticks for network in summary.networks):
        summary.findings = find(capture, summary, networks)
    return summary
