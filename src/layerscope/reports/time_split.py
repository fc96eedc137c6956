"""The top of a program's report: where its time goes, and the call tree."""

from collections.abc import Iterator, Sequence

from layerscope.analysis.stacks.summary import Call, TimePart, TimeSplit
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import duration, percent, plural
from layerscope.reports.document import Column, Element, Grid, Heading, Remark, Row, Tone
from layerscope.reports.view import ViewOptions

_FEWEST_SAMPLES = 10
"""The split is hidden if the time after start-up has fewer samples than this, since the shares would be
noise.
"""
_LISTED = 6
_LEAST_SHARE = 0.01
_TREE_LINES = 16
_DEEPEST_INDENT = 10
_INDENT = "· "
"""Markdown would drop leading spaces."""
_TOOK_GIL = (
    "These samples had to wait for the GIL. Python code that runs for under 5 ms at a time is charged to the "
    "next NumPy or I/O call, and waiting is recognised by the name of the call. Use scopes to be exact."
)


def time_split_elements(summary: Summary, options: ViewOptions) -> Iterator[Element]:
    split = summary.time_split
    if not split or not is_worth_showing(split):
        return
    detail = f"{plural(split.samples, 'stack sample')}"
    if split.inferences:
        detail += f", {plural(split.inferences, 'inference')} of {split.per_inference_of}"
    yield Heading("Where the time goes", detail)
    grid = _grid("Part", split)
    listed = options.row_limit(_LISTED)
    for title, time_us, parts in (
        ("Models", split.models_us, split.models),
        ("Python functions", split.functions_us, split.functions),
        ("Waiting", split.waiting_us, split.waiting),
    ):
        if time_us:
            grid.rows.append(_row(title, "", time_us, split))
            grid.rows.extend(_part_rows(parts, listed, split))
    yield grid
    yield from (Remark(text, "quiet") for text in split_caveats(split))
    if any(call.depth for call in summary.call_tree):
        yield _tree(summary.call_tree, split, options)


def split_caveats(split: TimeSplit) -> list[str]:
    start_up = {"imports": split.imports_us, "loading models and layerscope's own work": split.profiler_us}
    left_out = [f"{duration(time_us)} of {what}" for what, time_us in start_up.items() if time_us]
    return [f"Not counted: {'; '.join(left_out)}."] * bool(left_out) + [_TOOK_GIL] * split.took_gil


def is_worth_showing(split: TimeSplit) -> bool:
    sampled_us = split.models_us + split.functions_us + split.imports_us + split.profiler_us
    return split.samples > 0 and split.samples * split.total_us >= _FEWEST_SAMPLES * sampled_us


def _grid(title: str, split: TimeSplit) -> Grid:
    times = ["Time", "Per inference"] if split.inferences else ["Time"]
    figures = map(Column, [*times, "Share"])
    return Grid([Column(title, "name"), Column("Source", "name"), *figures, Column("", "bar")])


def _row(name: str, source: str, time_us: float, split: TimeSplit, tone: Tone = "plain") -> Row:
    times = [time_us, time_us / split.inferences] if split.inferences else [time_us]
    share = time_us / split.total_us
    return Row([name, source, *map(duration, times), percent(share), share], tone)


def _source(part: TimePart) -> str:
    return part.source or (part.kind if part.kind in ("package", "model", "layer") else "")


def _part_rows(parts: Sequence[TimePart], listed: int | None, split: TimeSplit) -> Iterator[Row]:
    shown = [each for each in parts[:listed] if not listed or each.time_us >= _LEAST_SHARE * split.total_us]
    for part in shown:
        yield _row(_INDENT + part.name, _source(part), part.time_us, split)
    rest = parts[len(shown) :]
    if shown and (rest_us := sum(each.time_us for each in rest)) >= _LEAST_SHARE * split.total_us:
        yield _row(f"{_INDENT}{len(rest):,} more", "", rest_us, split, "quiet")


def _tree(calls: Sequence[Call], split: TimeSplit, options: ViewOptions) -> Grid:
    """The longest nodes, and the way to each model's slowest layer, however short that is."""
    parents: list[int | None] = []
    path: list[int] = []
    for index, call in enumerate(calls):
        del path[call.depth :]
        parents.append(path[-1] if path else None)
        path.append(index)
    longest = sorted(range(len(calls)), key=lambda index: -calls[index].time_us)
    lines = options.row_limit(_TREE_LINES)
    slowest_layers = [
        index
        for index in range(1, len(calls))
        if (calls[index - 1].kind, calls[index].kind) == ("model", "layer")
    ]
    shown: set[int] = set()
    for first in (*longest[:lines], *slowest_layers):
        node: int | None = first
        while node is not None and node not in shown:
            shown.add(node)
            node = parents[node]
    grid = _grid("Call tree", split)
    for call in (calls[index] for index in sorted(shown)):
        indent = _INDENT * min(call.depth, _DEEPEST_INDENT)
        grid.rows.append(_row(indent + call.name, _source(call), call.time_us, split))
    return grid
