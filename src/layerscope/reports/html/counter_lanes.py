"""The counters under the timeline: which are shown, and the samples of each."""

import math
from functools import cache

import numpy as np

from layerscope.formats.wording import significant
from layerscope.records import system_counters
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.directory import RUNTIME_CATEGORY
from layerscope.records.lookup import group_rows
from layerscope.records.tables import Table
from layerscope.reports.html.page import Json, packed
from layerscope.reports.html.thinning import extremes
from layerscope.reports.units import spelled_out, with_units

MOST_SAMPLES = 60_000
MOST_COUNTERS = 48
_FEW_CHANGES = 5
_MOST_EXTRA_DIGITS, _LARGEST_IN_FULL = 6, 1e15

_Counter = tuple[Series, Table]


def counter_lanes(capture: CaptureData, origin: int) -> tuple[list[Json], list[str]]:
    """The lanes, and notes on what they leave out."""
    counters = _counters(capture)
    counters = [each for each in counters if not _says_nothing(*each)] or counters
    shown = sorted(counters, key=lambda each: (_is_built_in(each[0]), _is_quiet(each[1])))[:MOST_COUNTERS]
    most = MOST_SAMPLES // max(len(shown), 1)
    notes = [f"{len(shown)} of {len(counters):,} counters are shown."] if len(shown) < len(counters) else []
    if any(len(samples) > most for _, samples in shown):
        notes.append("Long counters show the lowest and highest sample of each stretch.")
    several_processes = len({series.pid for series, _ in shown} - {None}) > 1
    lanes = [
        _lane(series, samples[extremes(samples["value"], most)], origin, several_processes)
        for series, samples in shown
    ]
    return lanes, notes


def _counters(capture: CaptureData) -> list[_Counter]:
    samples = capture.samples[np.isfinite(capture.samples["value"])]
    samples = samples[np.argsort(samples["time"], kind="stable")]
    each_series = (samples[rows] for rows in group_rows(samples["series"]))
    return [(capture.series[own["series"][0]], own) for own in each_series]


def _is_built_in(series: Series) -> bool:
    return series.category in (system_counters.CATEGORY, RUNTIME_CATEGORY)


def _is_quiet(samples: Table) -> bool:
    """A line that hardly changes says little, so it is drawn thin, after those that do."""
    return bool(np.count_nonzero(np.diff(samples["value"])) < min(_FEW_CHANGES, len(samples) / 2))


def _says_nothing(series: Series, samples: Table) -> bool:
    """Whether a counter is too dull to draw, such as one network load or no page faults.

    The page's table has its total.
    """
    if series.category == RUNTIME_CATEGORY:
        return _is_quiet(samples)
    return _is_built_in(series) and not samples["value"].any()


def _reading(value: float, units: str | None, spread: float) -> str:
    """With enough digits to follow a counter that moves only by `spread`."""
    has_symbol = units and not spelled_out(units)
    if not has_symbol and value.is_integer() and abs(value) < _LARGEST_IN_FULL:
        return f"{value:,.0f}"
    digits = 3 + min(int(math.log10(max(abs(value) / spread, 1))), _MOST_EXTRA_DIGITS) if spread else 3
    return with_units(value, units, digits) if has_symbol else significant(value, digits)


def _lane(series: Series, samples: Table, origin: int, with_process: bool) -> Json:
    values = samples["value"] * series.multiplier
    low, high = float(values.min()), float(values.max())
    spell = cache(lambda value: _reading(value, series.units, high - low))
    delta = series.kind is CounterKind.DELTA
    words = " ".join(filter(None, (spelled_out(series.units), "per sample" if delta else "")))
    spread = spell(low) if low == high else f"{spell(low)} to {spell(high)}"
    return {
        "name": f"{series.label} · pid {series.pid}" if with_process and series.pid else series.label,
        "category": series.category,
        "units": words,
        "range": f"{spread} {words}".rstrip(),
        "quiet": _is_quiet(samples),
        "low": min(low, 0.0),
        "high": max(high, 0.0),
        "delta": delta,
        "time": packed((samples["time"] - origin) / 1000, "<f8"),
        "value": packed(values, "<f8"),
        "readings": list(map(spell, values.tolist())),
    }
