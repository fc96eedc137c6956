"""Gets the evidence for a comparison, whether each side is a model or a capture."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from layerscope.analysis.diff.evidence import Evidence
from layerscope.analysis.diff.gate import Limits
from layerscope.analysis.diff.saved import SavedSide, choose_networks, evidence_of_saved
from layerscope.errors import UsageError
from layerscope.measure.contest import Contest, measure_in_turn
from layerscope.measure.resident import measure_resident
from layerscope.measure.run import ModelSetup, Progress, RunPlan, measure_model
from layerscope.records.capture_data import CaptureData


@dataclass(frozen=True)
class Subject:
    label: str
    source: ModelSetup | CaptureData


def gather_evidence(
    a: Subject, b: Subject, *, plan: RunPlan, network: str | None, limits: Limits, progress: Progress
) -> Evidence:
    if isinstance(a.source, ModelSetup) and isinstance(b.source, ModelSetup):
        if network is not None:
            raise UsageError(
                "--network chooses among a capture's networks, and both sides are models. Leave it out."
            )
        setups, labels = (a.source, b.source), (a.label, b.label)
        contest = Contest(
            setups=setups,
            labels=labels,
            plan=plan,
            threshold=limits.slowdown,
            outputs="wanted" if limits.min_cosine is None else "required",
        )
        return measure_in_turn(contest, progress)
    if limits.min_cosine is not None:
        raise UsageError(
            "The outputs cannot be compared, since a capture or profile holds none. Compare the models "
            "themselves, or leave out --min-cosine."
        )
    return evidence_of_saved(*_saved_sides([a, b], plan, network, progress))


def with_resident_memory(evidence: Evidence, subjects: Sequence[Subject], progress: Progress) -> Evidence:
    """Measure it for the sides that are models. Ctrl-C keeps the rest of the comparison."""
    sides = [evidence.a, evidence.b]
    with suppress(KeyboardInterrupt):
        for at, subject in enumerate(subjects):
            if isinstance(subject.source, ModelSetup):
                progress("Measuring memory", None)
                sides[at] = replace(sides[at], resident_bytes=measure_resident(subject.source).peak_bytes)
    return replace(evidence, a=sides[0], b=sides[1])


def _saved_sides(
    subjects: list[Subject], plan: RunPlan, name: str | None, progress: Progress
) -> list[SavedSide]:
    """The saved sides are checked before any time is spent on a model."""
    saved = [(each.label, each.source) for each in subjects if isinstance(each.source, CaptureData)]
    networks = choose_networks(saved, name)
    sides = [SavedSide.of(*each, network, plan.warmup) for each, network in zip(saved, networks, strict=True)]
    for position, subject in enumerate(subjects):
        if isinstance(setup := subject.source, ModelSetup):
            capture = measure_model(setup, plan, progress=progress)
            sides.insert(position, SavedSide.of(subject.label, capture, capture.networks[0], "auto"))
    return sides
