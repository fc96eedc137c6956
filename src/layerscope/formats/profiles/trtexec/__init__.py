"""TensorRT's trtexec: the JSON of --exportProfile, and the table that --dumpProfile logs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.balance import against_total
from layerscope.formats.json_array import JsonArray
from layerscope.formats.profiles import CUT_SHORT, FRAGMENT, ProfileFormat
from layerscope.formats.profiles.trtexec.names import describe
from layerscope.formats.saved_text import prefix_remover
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Loss, Note
from layerscope.records.network import LayerAverage, Network

_JSON = re.compile(r'"(?:timeMs|averageMs)"\s*:')
_COUNT_FIRST = re.compile(r'\s*\[\s*\{\s*"count"\s*:\s*\d+\s*\}')
_TABLE = re.compile(r"=== Profile \((\d{1,15}) iterations \) ===")
_HEADER = re.compile(r"(?m)^.{0,200}?Time ?\(ms\)\s+Avg\. ?(?:Time )?\(ms\)")
_ROW_START = re.compile(
    r'\{\s*(?:"count"\s*:\s*\d+\s*\}|"name"\s*:\s*"[^\n{]{0,8192}?(?:\{[^\n{]{0,8192}?)?"\s*,\s*"(?:time|average)Ms")'
)
_NUMBER = re.compile(r"\d+\.\d+|-?nan")
_ROUNDING_MS = 0.005
_SUMMING_ERROR = 1e-3
"""trtexec adds its times as 32-bit floats."""
_SEVERAL = Note(text="The log holds more than one profile. Only the last was read.", incomplete=True)

_Milliseconds = Annotated[float, Meta(ge=0, le=1e12)] | None


class _Row(Struct, rename="camel"):
    """A row of the JSON profile. The first row holds only the count."""

    count: Annotated[int, Meta(ge=0, le=1 << 53)] | None = None
    name: str | None = None
    time_ms: _Milliseconds = None
    average_ms: _Milliseconds = None
    median_ms: _Milliseconds = None


def _is_json(source: Source) -> bool:
    return bool(_JSON.search(source.text_head) or _COUNT_FIRST.match(source.text_head))


def _recognises(source: Source) -> bool:
    text = source.text_head
    return _is_json(source) or bool(_TABLE.search(text) or ("Avg." in text and _HEADER.search(text)))


def _read(source: Source) -> CaptureData:
    if _is_json(source):
        array = JsonArray(source, _Row, start=_ROW_START)
        rows, remarks = [row for batch in array for row in batch], list(array.remarks())
    else:
        rows, remarks = _logged_rows(source.text())
    count = next((row.count for row in rows if row.count), None)
    by_name = defaultdict(list)
    for row in rows:
        if row.name is not None or row.time_ms is not None or row.average_ms is not None:
            by_name[row.name or ""].append(row)
    if not by_name:
        cause = "is cut short before its first layer" if remarks else "holds no layers"
        raise FormatError(
            f"{source.name} {cause}. Run trtexec again with --separateProfileRun --exportProfile=FILE."
        )
    layers = [(describe(name), _average(calls, count)) for name, calls in by_name.items()]
    items: list[Item] = [
        *averaged_network(Network(name=source.stem, engine="tensorrt"), layers, count),
        *remarks,
    ]
    return build_capture("trtexec", items)


def _average(calls: Sequence[_Row], count: int | None) -> LayerAverage:
    # Prefer the total: old versions and the logged table round the average coarsely.
    means = [row.time_ms / count if count and row.time_ms is not None else row.average_ms for row in calls]
    median = calls[0].median_ms if len(calls) == 1 else None
    return LayerAverage(
        mean_ns=None if None in means else sum(filter(None, means)) * 1e6,
        median_ns=None if median is None else median * 1e6,
        calls=len(calls),
    )


def _logged_rows(text: str) -> tuple[list[_Row], list[Loss | Note]]:
    """Total, average, in later versions the median, and share. The name is first or, since 8.6, last."""
    titles, summed_ms = list(_TABLE.finditer(text)), 0.0
    remarks: list[Loss | Note] = [_SEVERAL] * (len(titles) > 1) if titles else [FRAGMENT]
    count = int(titles[-1][1]) if titles else None
    text = text[titles[-1].end() :] if titles else text
    header, *lines = text[found.start() if (found := _HEADER.search(text)) else 0 :].lstrip(" \n").split("\n")
    if lines and "Total" not in lines[-1].split():
        lines.pop()  # It may be cut inside a name or a number.
    without_prefix = prefix_remover(re.split("Layer|Time", header)[0])
    width, name_last = 3 + ("Median" in header), header.rstrip().endswith("Layer")
    rows = [_Row(count=count)]
    for line in map(str.strip, map(without_prefix, lines)):
        cells = line.split(None, width) if name_last else line.rsplit(None, width)
        if len(cells) <= width:
            continue
        name = cells.pop(-1 if name_last else 0)
        if not all(map(_NUMBER.fullmatch, cells)) or "nan" in "".join(cells[:-1]):
            continue
        total, average, *median = map(float, cells[:-1])
        if name == "Total":
            rounding = _ROUNDING_MS * len(rows) + total * _SUMMING_ERROR
            return rows, [*remarks, *against_total(summed_ms, total, rounding)]
        summed_ms += total
        # The total has two decimals and the average four: which is finer depends on the count.
        finer = total if (count or 0) >= 100 or len(cells[1].partition(".")[2]) <= 2 else None
        rows.append(_Row(name=name, time_ms=finer, average_ms=average, median_ms=next(iter(median), None)))
    return rows, [*remarks, CUT_SHORT]


FORMAT = ProfileFormat(
    title="TensorRT trtexec (--exportProfile, --dumpProfile)", recognises=_recognises, read=_read
)
