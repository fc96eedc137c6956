"""The live table of `listen`.

It stays at the bottom of the terminal, and a program's output scrolls above it.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from rich.console import Console

from layerscope.armnn.host.program import Program
from layerscope.cli.terminal import deliver, screen
from layerscope.formats.wording import UNKNOWN, duration, percent, plural, quantity
from layerscope.platforms.clock import monotonic
from layerscope.records.definitions import CounterKind
from layerscope.reports.document import Column, Element, Grid, Heading, Row
from layerscope.reports.table import lay_out
from layerscope.reports.view import ViewOptions

_REDRAW_SECONDS = 0.5
_TALLEST = 18
_MOST_LAYERS = 5

_SAVE, _RESTORE, _WHOLE_SCREEN, _ERASE_BELOW = "\x1b7", "\x1b8", "\x1b[r", "\x1b[J"


class LiveTable:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._shown = bool(sys.stderr) and sys.stderr.isatty() and not self._console.is_dumb_terminal
        self._rows = 0
        self._drawn_at = -_REDRAW_SECONDS

    def draw(self, programs: Sequence[Program]) -> None:
        if not self._shown or monotonic() - self._drawn_at < _REDRAW_SECONDS:
            return
        self._drawn_at, rows = monotonic(), self._console.height
        if not (height := min(_TALLEST, rows // 2)):
            return
        if rows != self._rows:
            self.erase()
            self._write("\n" * height + f"\x1b[{height}A{_SAVE}\x1b[1;{rows - height}r{_RESTORE}")
            self._rows = rows
        lines = lay_out(live_elements(programs), ViewOptions(**screen(stderr=True))).splitlines()[:height]
        self._write(f"{_SAVE}\x1b[{rows - height + 1};1H{_ERASE_BELOW}" + "\n".join(lines) + _RESTORE)

    def erase(self) -> None:
        if self._rows:
            self._rows = 0
            self._write(_SAVE + _WHOLE_SCREEN + _RESTORE + _ERASE_BELOW)

    def _write(self, text: str) -> None:
        with suppress(OSError):  # The terminal has gone. The capture matters more.
            deliver(text, stderr=True)


def live_elements(programs: Sequence[Program]) -> Iterator[Element]:
    recorded = [program for program in programs if program.acknowledged]
    yield Heading(f"Recording {plural(len(recorded), 'program')}", "Ctrl-C stops and saves")
    networks = Grid(
        [Column("Network", "name"), Column("Runs"), Column("Mean"), Column("Share"), Column("", "bar")]
    )
    tallies = [tally for program in recorded for tally in program.tally.networks.values()][-_MOST_LAYERS:]
    for tally in tallies:
        mean = duration(tally.total_ns / tally.runs / 1000) if tally.runs else UNKNOWN
        networks.rows.append(Row([tally.network.name, f"{tally.runs:,}", mean, "", 0.0]))
        for index in np.argsort(-tally.layer_ns)[: _MOST_LAYERS // len(tallies)].tolist():
            if tally.layer_ns[index] > 0:
                share = float(tally.layer_ns[index] / tally.layer_ns.sum())
                networks.rows.append(
                    Row([f"  {tally.network.layers[index].name}", "", "", percent(share), share])
                )
    counters = Grid([Column("Counter", "name"), Column("Total"), Column("Now"), Column("Units", "text")])
    for program in recorded:
        for uid, value in program.tally.values.items():
            series = program.tally.series[uid]
            name = f"{program.name}: {series.label}" if len(recorded) > 1 else series.label
            figures = [quantity(value), ""] if series.kind is CounterKind.DELTA else ["", quantity(value)]
            if value and len(counters.rows) < _TALLEST:
                counters.rows.append(Row([name, *figures, series.units or ""]))
    yield from (grid for grid in (networks, counters) if grid.rows)
