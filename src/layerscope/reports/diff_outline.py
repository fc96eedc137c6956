"""What a comparison says, in order, whichever text view lays it out."""

from collections.abc import Iterator

from msgspec.structs import replace

from layerscope.analysis.diff.accuracy import differ
from layerscope.analysis.diff.gate import how_to_settle
from layerscope.analysis.diff.result import Comparison, LayerChange, MemoryChange, ShapeChange, Side
from layerscope.analysis.diff.verdict import SAME_WITHIN, spell_interval, spell_ratio
from layerscope.analysis.grouping import By
from layerscope.formats.wording import duration, percent, plural, quantity, significant
from layerscope.reports.diff_outputs import outputs_outline
from layerscope.reports.document import Column, Element, Facts, Grid, Heading, Remark, Row
from layerscope.reports.view import ROWS_OF_A_PHASE, ViewOptions

_ABSENT = "–"


def outline(diff: Comparison, options: ViewOptions) -> Iterator[Element]:
    yield Heading(": ".join(headline(diff)))
    yield Facts([("A", _describe(diff.a)), ("B", _describe(diff.b)), *method(diff)])
    if diff.gate:
        yield Remark(diff.gate.message, "plain" if diff.gate.outcome == "passed" else "warning")
    yield from map(Remark, advice(diff))
    yield from (Remark(text, "warning") for text in diff.warnings)
    yield from (Remark(text, "quiet") for text in diff.notes)
    if diff.shape_groups:
        yield shape_grid(diff)
    if phases := [each for each in diff.shape_groups if each.phase and options.phase in (None, each.phase)]:
        yield from _phase_grids(diff, phases, options)
    elif diff.layers:
        shown = options.to_read(diff.layers)
        yield _grid(diff, shown, options.by)
        if text := legend(shown):
            yield Remark(text, "quiet")
    if diff.outputs:
        yield from outputs_outline(diff.outputs, options)


def _phase_grids(diff: Comparison, phases: list[ShapeChange], options: ViewOptions) -> Iterator[Element]:
    every: list[LayerChange] = []
    for phase in (each for each in phases if each.layers):
        is_brief = options.top is None and not options.phase
        shown = phase.layers[:ROWS_OF_A_PHASE] if is_brief else options.to_read(phase.layers)
        sides = replace(diff.a, time_us=phase.a_us), replace(diff.b, time_us=phase.b_us)
        alone = replace(
            diff,
            a=sides[0],
            b=sides[1],
            layers=phase.layers,
            unattributed_delta_us=phase.unattributed_delta_us,
        )
        yield Heading(phase.name.capitalize(), f"{phase.verdict}, {spell_ratio(phase.ratio)}")
        yield _grid(alone, shown, options.by)
        every += shown
    if text := legend(every):
        yield Remark(text, "quiet")


def headline(diff: Comparison) -> tuple[str, str]:
    """The verdict, and the figures behind it."""
    change = spell_ratio(diff.ratio)
    if diff.interval is None:
        return "Inconclusive", f"B measured {change}, with too little data for an interval"
    verdict = {"same": "B is the same as A", "inconclusive": "Inconclusive"}.get(diff.verdict)
    if verdict is None:
        times = "" if 0.5 < diff.ratio < 2 else f"{significant(max(diff.ratio, 1 / diff.ratio))} times "
        verdict = f"B is {times}{diff.verdict}"
    for other in ("slower", "faster"):
        names = [each.name for each in diff.shape_groups if each.verdict == other]
        if names and diff.verdict != other:
            verdict += f" overall, but {other} on {', '.join(names)}"
            break
    if diff.outputs and differ(diff.outputs):
        verdict = verdict.replace("the same as", "as fast as") + ", and the outputs differ"
    return verdict, f"{change} (95% interval {spell_interval(diff.interval)})"


def method(diff: Comparison) -> Iterator[tuple[str, str]]:
    """How the figures were obtained, and the change in memory."""
    what = "median latency with no profiler" if diff.basis == "latency" else "mean profiled time"
    yield "Basis", f"{what}, {plural(diff.rounds, 'round')} in alternation" if diff.rounds else what
    if any(each.phase for each in diff.shape_groups):
        yield "Mix", "times are for an average pass of a request, with the same mix of phases on both sides"
    elif diff.shape_groups:
        yield "Mix", "times are for an average inference, with the same mix of shapes on both sides"
    if diff.layers:
        a, b = (percent(side.aligned_share) for side in (diff.a, diff.b))
        guessed = diff.inferred_share
        doubt = f"; {percent(guessed)} of that is inferred" if guessed else ""
        yield "Matched", f"{a} of A's layer time, {b} of B's{doubt}"
    if diff.memory:
        yield "Memory", _memory(diff.memory)


def _memory(memory: MemoryChange) -> str:
    sizes = {
        "peak resident": memory.peak_resident_bytes,
        "weights": memory.weight_bytes,
        "activations": memory.peak_tensor_bytes,
    }
    return ", ".join(
        f"{label} {quantity(size.a, 'B')} "
        + (f"to {quantity(size.b, 'B')}" if size.delta else "in both")
        + (f" ({size.delta / size.a:+.0%})" if size.delta and size.a else "")
        for label, size in sizes.items()
        if size.delta is not None
    )


def advice(diff: Comparison) -> Iterator[str]:
    """Advice on an inconclusive result. It is left out if the gate's message already gives it."""
    changes: list[Comparison | ShapeChange] = [diff, *diff.shape_groups]
    unclear = any(each.verdict == "inconclusive" and each.interval for each in changes)
    if unclear and not (diff.gate and diff.gate.outcome == "inconclusive"):
        low, high = diff.interval or (0, 0)
        is_small = diff.verdict == "inconclusive" and (low > 1 or high < 1)
        why = f"The change is too close to {SAME_WITHIN:.0%}" if is_small else "The runs vary too much"
        where = "" if diff.verdict == "inconclusive" else " on every shape"
        yield f"{why} to tell{where}. {how_to_settle(diff)}"


def _shape_cells(group: ShapeChange) -> dict[str, str]:
    return {
        "name": group.name,
        "weight": percent(group.weight),
        "a": duration(group.a_us),
        "b": duration(group.b_us),
        "change": spell_ratio(group.ratio),
        "interval": spell_interval(group.interval) if group.interval else "too few runs",
        "verdict": group.verdict,
        "gate": group.gate.outcome if group.gate else _ABSENT,
    }


def shape_grid(diff: Comparison) -> Grid:
    columns = {
        "name": Column("Phase" if diff.shape_groups[0].phase else "Inputs", "name"),
        "weight": Column("Mix"),
        "a": Column("A"),
        "b": Column("B"),
        "change": Column("Change"),
        "interval": Column("Interval"),
        "verdict": Column("Verdict", "text"),
    } | ({"gate": Column("Gate", "text")} if diff.gate else {})
    if diff.gate and diff.shape_groups[0].phase:
        # Drop the weight to make room for the gate. It follows from the number of tokens anyway.
        del columns["weight"]
    cells = map(_shape_cells, diff.shape_groups)
    return Grid(list(columns.values()), [Row([each[key] for key in columns]) for each in cells])


def side_details(side: Side) -> str:
    details = [
        " ".join(filter(None, (side.engine, side.engine_version))),
        plural(side.threads, "thread") if side.threads else "",
        plural(side.runs, "run") if side.runs else "",
    ]
    return ", ".join(filter(None, details))


def change_name(layer: LayerChange) -> str:
    name = layer.name or "(unnamed)"
    return f"{name} → {layer.b_name}" if layer.b_name else name


def match_mark(layer: LayerChange) -> str:
    """It is kept apart from the name, so that it survives when that is shortened."""
    return layer.status if layer.status != "matched" else "?" if layer.inferred else ""


def marked(name: str, mark: str) -> str:
    return f"{name} ({mark})" if mark else name


def noise_mark(layer: LayerChange) -> str:
    return "~ " if layer.significant is False else ""


def signed(microseconds: float) -> str:
    text = duration(abs(microseconds))
    return text if text == duration(0) else ("+" if microseconds > 0 else "-") + text


def _describe(side: Side) -> str:
    details = side_details(side)
    return f"{duration(side.time_us)}, {side.label}" + (f" ({details})" if details else "")


def change_columns(shown: list[LayerChange], by: By) -> dict[str, Column]:
    columns = {
        "name": Column(by.capitalize(), "name"),
        "match": Column("Match"),
        "op": Column("Op", "text"),
        "a": Column("A"),
        "b": Column("B"),
        "change": Column("Change"),
        "glue": Column("In conversions"),
    }
    if not any(map(match_mark, shown)):
        del columns["match"]
    if not any(layer.op for layer in shown):
        del columns["op"]
    if not any(map(_has_glue, shown)):
        del columns["glue"]
    return columns


def _grid(diff: Comparison, shown: list[LayerChange], by: By) -> Grid:
    columns = change_columns(shown, by)

    def row(cells: dict[str, str], quiet: bool) -> Row:
        return Row([cells.get(key, "") for key in columns], "quiet" if quiet else "plain")

    rows = [row(change_cells(layer), layer.significant is False) for layer in shown]
    if rest := diff.layers[len(shown) :]:
        a_us, b_us = sum(each.a_us for each in rest), sum(each.b_us for each in rest)
        glue = {"glue": signed(sum(each.glue_delta_us for each in rest))} if any(map(_has_glue, rest)) else {}
        rows.append(row({"name": f"{len(rest):,} more", **_times(a_us, b_us), **glue}, True))
    rows.append(row({"name": "unattributed", "change": signed(diff.unattributed_delta_us)}, True))
    rows.append(row({"name": "total", **_times(diff.a.time_us, diff.b.time_us)}, False))
    return Grid(list(columns.values()), rows)


def _times(a_us: float, b_us: float) -> dict[str, str]:
    return {"a": duration(a_us), "b": duration(b_us), "change": signed(b_us - a_us)}


def change_cells(layer: LayerChange) -> dict[str, str]:
    return {
        "name": change_name(layer),
        "match": match_mark(layer),
        "op": layer.op or "",
        "a": duration(layer.a_us) if layer.a else _ABSENT,
        "b": duration(layer.b_us) if layer.b else _ABSENT,
        "change": noise_mark(layer) + signed(layer.delta_us),
        "glue": signed(layer.glue_delta_us) if _has_glue(layer) else "",
    }


def _has_glue(layer: LayerChange) -> bool:
    return any(part.glue and part.time_us for part in layer.a_parts + layer.b_parts)


def legend(shown: list[LayerChange]) -> str:
    used = {
        "~ not statistically significant.": any(layer.significant is False for layer in shown),
        "? the match is inferred.": any(layer.inferred for layer in shown),
        "In conversions: the part of the change that is in quantise, cast, rescale and layout nodes.": any(
            map(_has_glue, shown)
        ),
    }
    return " ".join(text for text, is_used in used.items() if is_used)
