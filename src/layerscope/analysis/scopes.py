"""Summarises the application's scopes, by name."""

import numpy as np

from layerscope.analysis.summary import ScopeSummary
from layerscope.records.lookup import Column, group_rows
from layerscope.records.nesting import self_times
from layerscope.records.recording import Recording


def summarise_scopes(recording: Recording) -> list[ScopeSummary]:
    """Longest first. Self time leaves out the scopes and the inferences inside."""
    scopes = recording.scopes
    if not len(scopes):
        return []
    own = _self_times(recording)
    # Each process has its own label for a name.
    numbers = {text: number for number, text in enumerate({label.text: None for label in recording.labels})}
    name_of_label = np.array([numbers[label.text] for label in recording.labels], np.int32)
    summaries = [
        _summarise(recording.labels[scopes["label"][rows[0]]].text, scopes["duration"][rows], own[rows])
        for rows in group_rows(name_of_label[scopes["label"]])
    ]
    return sorted(summaries, key=lambda scope: (-scope.total_us, scope.name))


def _self_times(recording: Recording) -> Column:
    tables = recording.scopes, recording.inferences
    start, duration, track = (
        np.concatenate([table[name] for table in tables]) for name in ("start", "duration", "track")
    )
    track = track.astype(np.min_scalar_type(len(recording.tracks)))
    return self_times(start, duration, track)[: len(recording.scopes)]


def _summarise(name: str, durations: Column, own: Column) -> ScopeSummary:
    median, p95 = (np.percentile(durations, [50, 95], overwrite_input=True) / 1000).tolist()
    return ScopeSummary(
        name=name,
        calls=len(durations),
        total_us=int(durations.sum()) / 1000,
        self_us=int(own.sum()) / 1000,
        median_us=median,
        p95_us=p95,
    )
