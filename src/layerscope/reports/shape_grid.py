"""The table of a network's input shapes, and how latency grows with their size."""

from collections.abc import Iterator

from layerscope.analysis.network_summary import Latency, NetworkSummary, ShapeGroupSummary
from layerscope.formats.wording import UNKNOWN, duration, percent, quantity, significant
from layerscope.reports.document import Column, Element, Grid, Remark, Row

FEWEST_FOR_P95 = 20
_FEWEST_FOR_GROWTH = 5
_LEAST_SIZE_RATIO = 1.5


def shape_elements(network: NetworkSummary) -> Iterator[Element]:
    groups = network.shape_groups
    if not network.shapes_vary:
        return
    longest = max(_typical_us(group) or 0.0 for group in groups) or 1.0
    rows = [_cells(group, longest, bool(network.latency)) for group in groups]
    columns = {
        "label": Column("Input shape", "name"),
        "runs": Column("Runs"),
        "time": Column("Latency" if network.latency else "Profiled"),
        "bar": Column("", "bar"),
        "p95": Column("p95"),
        "share": Column("Share"),
        "macs": Column("Work"),
        "overhead": Column("Overhead"),
    }
    shown = [key for key in columns if any(cells[key] != UNKNOWN for cells in rows)]
    yield Grid([columns[key] for key in shown], [Row([cells[key] for key in shown]) for cells in rows])
    only_profiled = network.latency and any(not each.latency and each.profiled_us for each in groups)
    if legend := " ".join(filter(None, (_growth(groups), "* profiled runs only." if only_profiled else ""))):
        yield Remark(legend, "quiet")


def supported_percentiles(latency: Latency) -> dict[str, float]:
    """The percentiles that there are enough runs for.

    With fewer, one only interpolates between the slowest two.
    """
    percentiles = (("p95", latency.p95_us, FEWEST_FOR_P95), ("p99", latency.p99_us, 100))
    return {name: time for name, time, fewest in percentiles if latency.count >= fewest}


def overhead(ratio: float) -> str:
    """As a percentage while that is easy to read: +20%, but 12.5×."""
    return f"{round(100 * (ratio - 1)):+d}%" if ratio < 3 else f"{significant(ratio)}×"


def _typical_us(group: ShapeGroupSummary) -> float | None:
    return group.latency.median_us if group.latency else group.profiled_us


def _cells(group: ShapeGroupSummary, longest: float, among_latencies: bool) -> dict[str, str | float]:
    latency, typical = group.latency, _typical_us(group)
    return {
        "label": group.label,
        "runs": f"{group.inferences or 0:,}",
        "time": ("*" if among_latencies and typical and not latency else "") + duration(typical),
        "bar": (typical or 0.0) / longest,
        "p95": duration(latency.p95_us if latency and latency.count >= FEWEST_FOR_P95 else None),
        "share": percent(group.share),
        "macs": quantity(group.macs or None, "MAC"),
        "overhead": overhead(group.overhead_ratio) if group.overhead_ratio else UNKNOWN,
    }


def _growth(groups: list[ShapeGroupSummary]) -> str:
    """Between the largest inputs and the next that are clearly smaller, where a fixed cost matters least."""
    points = [
        (group.median_size, group.latency.median_us, group.label)
        for group in groups
        if group.median_size and group.latency and group.latency.median_us
        if group.latency.count >= _FEWEST_FOR_GROWTH
    ]
    if not points:
        return ""
    size, time, label = max(points)
    smaller = [point for point in points if point[0] * _LEAST_SIZE_RATIO <= size]
    if not smaller:
        return ""
    from_size, from_time, from_label = max(smaller)
    return (
        f"From {from_label} to {label}, the inputs are {significant(size / from_size)} times as large and "
        f"a run takes {significant(time / from_time)} times as long."
    )
