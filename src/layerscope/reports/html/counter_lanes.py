"""The counters under the timeline: which are shown, and the samples of each."""

from functools import cache

import numpy as np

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
    lanes = [_lane(series, samples[extremes(samples["value"], most)], origin) for series, samples in shown]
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
    """Such as the loading of one network, or no major page faults. The page's table has their totals."""
    if series.category == RUNTIME_CATEGORY:
        return _is_quiet(samples)
    return _is_built_in(series) and not samples["value"].any()


def _lane(series: Series, samples: Table, origin: int) -> Json:
    values, spell = samples["value"] * series.multiplier, cache(lambda value: with_units(value, series.units))
    low, high = float(values.min()), float(values.max())
    delta = series.kind is CounterKind.DELTA
    words = " ".join(filter(None, (spelled_out(series.units), "per sample" if delta else "")))
    spread = spell(low) if low == high else f"{spell(low)} to {spell(high)}"
    return {
        "name": series.name if series.core is None else f"{series.name} [{series.core}]",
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
