"""The finding that a program spends most of its time outside its models."""

from layerscope.analysis.findings.case import Lead, lead
from layerscope.analysis.stacks.summary import TimePart
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import duration
from layerscope.records.capture_data import CaptureData

_MOST = 0.5
_FEWEST_SAMPLES = 50
_NAMED = 3
_WORTH_NAMING = 0.05


def outside_models(capture: CaptureData, summary: Summary) -> Lead | None:
    """Waiting and start-up are left out: an idle server is not slow."""
    split = summary.time_split
    if not split or not len(capture.inferences) or not split.functions:
        return None
    working_us = split.models_us + split.functions_us
    sampled_us = working_us + split.imports_us + split.profiler_us
    if split.functions_us <= _MOST * working_us or split.samples * working_us < _FEWEST_SAMPLES * sampled_us:
        return None
    first, *others = split.functions[:_NAMED]
    named = [first, *(each for each in others if each.time_us >= _WORTH_NAMING * working_us)]
    return lead(
        "outside-models",
        split.functions_us,
        f"{split.functions_us / working_us:.0%} of the program's working time is outside its models.",
        evidence=", ".join(f"{_name(each)} takes {each.time_us / working_us:.0%}" for each in named)
        + f". The models take {duration(split.models_us)} of {duration(working_us)}.",
        next_step=f"Speed up {first.name} first: however fast the models become, they can save at most "
        f"{split.models_us / working_us:.0%}.",
    )


def _name(part: TimePart) -> str:
    return f"{part.name} ({part.source or 'a package'})"
