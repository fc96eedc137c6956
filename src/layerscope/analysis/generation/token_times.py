"""When each request began and each token was ready, and what the time between them went on."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.generation.requests import FIRST, Steps
from layerscope.records.capture_data import CaptureData
from layerscope.records.generation import NO_STREAM, UNKNOWN_COUNT, Activity
from layerscope.records.lookup import NOT_FOUND, Column, group_rows, span_at
from layerscope.records.nesting import self_times
from layerscope.records.tables import Table


class Activities:
    """The work between forward passes, by thread."""

    def __init__(self, rows: Table) -> None:
        rows = rows[np.argsort(rows["start"], kind="stable")]
        self.rows = rows
        self.own_ns = self_times(rows["start"], rows["duration"], rows["track"])

    def spent_ns(self, activity: Activity, track: Column, begin: Column, end: Column) -> Column:
        """For each interval on a thread, the total time of the activities of one kind that start in it."""
        spent, of_kind = np.zeros(len(track), np.int64), np.flatnonzero(self.rows["activity"] == activity)
        by_track = {
            self.rows["track"][of_kind[at[0]]]: of_kind[at] for at in group_rows(self.rows["track"][of_kind])
        }
        for stretches in group_rows(track):
            if (rows := by_track.get(track[stretches[0]])) is not None:
                so_far, starts = np.append(0, np.cumsum(self.own_ns[rows])), self.rows["start"][rows]
                first, last = (np.searchsorted(starts, each[stretches]) for each in (begin, end))
                spent[stretches] = so_far[last] - so_far[first]
        return spent


@dataclass(frozen=True, kw_only=True, eq=False)
class Tokens:
    """An entry for each decode step whose previous token was seen, and whose gain is known."""

    step: Column
    """Its position in `Steps.rows`."""
    begin: Column
    end: Column
    time_ns: Column
    """From `begin` to `end`, without layerscope's own work."""
    gain: Column
    """The tokens that each sequence gained: 1, except in speculative decoding."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Requests:
    """An entry for each request."""

    start: Column
    end: Column
    sequences: Column
    prompt_tokens: Column
    generated_tokens: Column
    first_token_ns: Column
    """NaN if the capture began after the request did."""
    tokens_per_gain: Column
    """The tokens generated when its sequences gain one. It is below `sequences` if some of them end early."""


def time_tokens(capture: CaptureData, steps: Steps, activities: Activities) -> tuple[Requests, Tokens]:
    rows, follows = steps.rows, steps.previous != FIRST
    ready = _ready_times(rows, activities.rows)
    # Draft tokens that were rejected leave the cache, so the next step tells how many were kept.
    gain = np.where(rows["context"] - rows["past"] == 1, 1, 0)
    drafted = np.flatnonzero(follows & (gain[steps.previous] == 0))
    gain[steps.previous[drafted]] = np.maximum(
        rows["past"][drafted] - rows["past"][steps.previous[drafted]], 0
    )
    gain[~steps.is_decode] = 0
    step = np.flatnonzero(follows & (gain > 0))
    begin, end = ready[steps.previous[step]], ready[step]
    ours = activities.spent_ns(Activity.LAYERSCOPE, rows["track"][step], begin, end)
    time_ns = np.maximum(end - begin - ours, rows["duration"][step])
    tokens = Tokens(step=step, begin=begin, end=end, time_ns=time_ns, gain=gain[step])
    return _requests(capture, steps, activities, ready, gain), tokens


def _ready_times(rows: Table, activities: Table) -> Column:
    """The end of the sampling that follows each pass. Where that cannot be seen, the end of the pass."""
    ready: Column = rows["start"] + rows["duration"]
    sampling = activities[(activities["activity"] == Activity.SAMPLING) & (activities["stream"] != NO_STREAM)]
    events = np.concatenate([rows[["stream", "start"]], sampling[["stream", "start"]]])
    order = np.lexsort((events["start"], events["stream"]))
    one, following = order[:-1], order[1:]
    pairs = (
        (one < len(rows)) & (following >= len(rows)) & (events["stream"][one] == events["stream"][following])
    )
    sampled = sampling[following[pairs] - len(rows)]
    ready[one[pairs]] = np.maximum(ready[one[pairs]], sampled["start"] + sampled["duration"])
    return ready


def _requests(
    capture: CaptureData, steps: Steps, activities: Activities, ready: Column, gain: Column
) -> Requests:
    rows, is_prefill = steps.rows, ~steps.is_decode
    first = rows[steps.previous == FIRST]

    def latest(times: Column) -> Column:
        found = np.zeros(len(first), np.int64)
        np.maximum.at(found, steps.request, times)
        return found

    def summed(values: Column) -> Column:
        return np.bincount(steps.request, values, len(first)).astype(np.int64)

    new = rows["sequences"] * (rows["context"] - rows["past"]).astype(np.int64)
    has_prefill = summed(is_prefill) > 0
    figures = {
        "start": first["start"].copy(),
        "sequences": first["sequences"].astype(np.int64),
        "prompt_tokens": summed(np.where(rows["tokens"] == UNKNOWN_COUNT, new, rows["tokens"]) * is_prefill),
        "generated_tokens": first["sequences"] * has_prefill + summed(rows["sequences"] * gain),
    }
    stated = capture.requests[capture.requests["network"] == rows["network"][0]]
    at = _covering(stated, first)
    for name, column in figures.items():
        known = np.flatnonzero(at != NOT_FOUND)
        known = known[stated[name][at[known]] != UNKNOWN_COUNT]
        column[known] = stated[name][at[known]]
    first_token = latest(ready * is_prefill)
    ours = activities.spent_ns(Activity.LAYERSCOPE, first["track"], figures["start"], first_token)
    later_tokens = figures["generated_tokens"] - figures["sequences"] * has_prefill
    return Requests(
        **figures,
        end=latest(ready),
        first_token_ns=np.where(has_prefill, first_token - figures["start"] - ours, np.nan),
        tokens_per_gain=np.clip(later_tokens / np.maximum(summed(gain), 1), 0, figures["sequences"]),
    )


def _covering(stated: Table, first: Table) -> Column:
    """For the first step of each request, its row in `stated`, or NOT_FOUND. No row is given twice."""
    at = np.full(len(first), NOT_FOUND)
    order = np.argsort(stated["start"], kind="stable")
    of_stream: dict[int, list[int]] = {}
    for row, stream in zip(order.tolist(), stated["stream"][order].tolist(), strict=True):
        of_stream.setdefault(stream, []).append(row)
    streams = np.unique(first["stream"], return_inverse=True)[1]
    for requests in group_rows(streams):
        if candidates := of_stream.get(int(first["stream"][requests[0]])):
            spans = stated[candidates]
            found = span_at(first["start"][requests], spans["start"], spans["duration"])
            is_new = np.append(True, found[1:] != found[:-1])
            at[requests] = np.where(is_new, np.append(candidates, NOT_FOUND)[found], NOT_FOUND)
    return at
