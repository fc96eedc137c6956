"""What a comparison of outputs means: whether they differ, and whether they pass a least cosine."""

import math
from collections.abc import Iterator

from layerscope.analysis.checks import Check
from layerscope.analysis.diff.result import LayerError, OutputAgreement, Outputs
from layerscope.errors import UsageError
from layerscope.formats.wording import UNKNOWN, percent, plural

_CLEARLY_DIFFERENT = 0.99
_LARGE_ERROR = 0.15
"""About the relative error at a cosine of 0.99. It catches a wrong scale, which a cosine cannot."""
_MOST_NAMED = 3
_LEAST_TO_NAME = 0.25
"""As a fraction of the largest error that a layer adds."""
_MADE_UP = "The inputs were generated, which is weak evidence of accuracy. Give real ones with --inputs."
_MADE_UP_PROMPT = "The prompt was random tokens, so the logits are weak evidence of accuracy."


def check_min_cosine(limit: object) -> None:
    if not isinstance(limit, int | float) or not 0 <= limit <= 1:
        raise UsageError(f"The minimum cosine cannot be {limit!r}. Give a number from 0 to 1, such as 0.99.")


def spell_cosine(cosine: float | None) -> str:
    """Rounded down, so that it reads as 1, or as reaching a limit, only if it does."""
    if cosine is None:
        return UNKNOWN
    return "1" if cosine == 1 else f"{math.floor(cosine * 1e4 + 1e-9) / 1e4:.4f}"


def spell_error(error: float | None) -> str:
    if error and not 0.001 <= error < 10:
        return f"{100 * error:.1g}%" if error < 1 else f"{error:.2g}×"
    return percent(error)


def differ(outputs: Outputs) -> bool:
    return any(output_faults(outputs, _CLEARLY_DIFFERENT, _LARGE_ERROR))


def output_warnings(outputs: Outputs) -> Iterator[str]:
    if faults := list(output_faults(outputs, _CLEARLY_DIFFERENT, _LARGE_ERROR)):
        yield f"B's outputs differ from A's: {_listed(faults)}.{_where(outputs)}"


def output_notes(outputs: Outputs, *, generates: bool = False) -> list[str]:
    made_up = _MADE_UP_PROMPT if generates else _MADE_UP
    return [*outputs.notes, *([made_up] if outputs.made_up else [])]


def cosine_check(outputs: Outputs, limit: float) -> Check:
    if faults := list(output_faults(outputs, limit)):
        message = f"Gate failed: {_listed(faults)}, and the minimum cosine is {limit:g}.{_where(outputs)}"
    else:
        message = f"Gate passed: every output has a cosine of at least {limit:g}"
        message += ", but only on generated inputs." if outputs.made_up else "."
    return Check(kind="cosine", limit=limit, outcome="failed" if faults else "passed", message=message)


def worst_layers(outputs: Outputs) -> list[LayerError]:
    """Those that add NaNs come first, and then those that add the most error."""
    harmful = [each for each in outputs.layers if each.added_broken or each.added_error]
    return sorted(harmful, key=lambda each: (not each.added_broken, -(each.added_error or 0)))


def output_faults(outputs: Outputs, least_cosine: float, largest_error: float = math.inf) -> Iterator[str]:
    for each in sorted(outputs.outputs, key=lambda each: 1 if each.cosine is None else each.cosine):
        if fault := _fault(each, least_cosine, largest_error):
            yield f"'{each.name}' {fault}"


def _fault(output: OutputAgreement, least_cosine: float, largest_error: float) -> str | None:
    if output.mismatch:
        return f"is {output.mismatch}"
    if output.broken:
        return f"has {plural(output.broken, 'value')} that only one side gives as NaN or infinite"
    if output.cosine is None:
        equal = 1 if output.top1_agreement is None else output.top1_agreement
        return f"is equal in only {percent(equal)} of its values" if equal < least_cosine else None
    if output.cosine < least_cosine:
        return f"has a cosine of {spell_cosine(output.cosine)}"
    error = output.relative_error or 0
    return f"has a relative error of {spell_error(error)}" if error > largest_error else None


def _listed(faults: list[str]) -> str:
    rest = faults[_MOST_NAMED:]
    return "; ".join([*faults[:_MOST_NAMED], *([f"and {len(rest):,} more"] if rest else [])])


def _where(outputs: Outputs) -> str:
    if not (layers := worst_layers(outputs)[:_MOST_NAMED]):
        return ""
    least = math.inf if layers[0].added_broken else _LEAST_TO_NAME * (layers[0].added_error or 0)
    named = [each.name for each in layers if each.added_broken or (each.added_error or 0) >= least]
    return f" The most error enters at {', '.join(named)}."
