"""Results to standard output or a file, and progress to standard error."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
from rich import progress as rich_progress
from rich.console import Console

from layerscope.api.capture import Summary
from layerscope.cli import tell
from layerscope.errors import OutputError
from layerscope.formats.output import replacing
from layerscope.formats.wording import plural
from layerscope.measure.run import SAVING, Progress
from layerscope.platforms.clock import monotonic

GATE_FAILED = 1

_REDRAW_SECONDS = 0.25
_LOG_SECONDS = 10.0
_PIPED_WIDTH = 80
_PLAIN_SIGNS = dict(zip("█▉▊▋▌▍▎▏µ×·–−…→↳°", "#####...ux.--~>> ", strict=True))
"""For encodings such as Windows's code pages. Each is one column wide, so that tables stay aligned."""


def screen(output: Path | None = None, *, stderr: bool = False) -> dict[str, Any]:
    """The `width` and `color` that suit where a report is going."""
    console = Console(stderr=stderr)
    if output or not console.is_terminal:
        return {"width": _PIPED_WIDTH, "color": False}
    return {
        "width": console.width,
        "color": not (console.no_color or console.is_dumb_terminal or console.legacy_windows),
    }


def deliver(
    text: str, output: Path | None = None, *, stderr: bool = False, format: str | None = "table"
) -> None:
    """Write a report. A table uses the stream's encoding, and other formats are always UTF-8."""
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        return
    if (stream := sys.stderr if stderr else sys.stdout) is None:
        raise OutputError("Cannot write to standard output, which is closed. Send it to a file or /dev/null.")
    encoding = stream.encoding if format in (None, "table") else "utf-8"
    lacking = {
        ord(sign): plain for sign, plain in _PLAIN_SIGNS.items() if not sign.encode(encoding, "ignore")
    }
    try:
        click.echo(text.translate(lacking).encode(encoding, "backslashreplace"), nl=False, err=stderr)
    except OSError as error:
        if stderr or isinstance(error, BrokenPipeError):
            raise
        sys.stdout = io.StringIO()  # Otherwise Python tries to flush the remaining output at exit.
        raise OutputError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from error


def warn_of_loss(summary: Summary) -> None:
    """Say what the figures lack. CSV has no place for it, and a report in a file may go unread."""
    for note in summary._data.notes:
        if note.incomplete:
            fault = "profile's figures do not add up" if note.unsound else "profile is incomplete"
            tell(f"Warning: The {fault}. {note.text}")
    if summary.lost_events:
        tell(f"Warning: The profile lost {plural(summary.lost_events, 'event')}, so its totals are too low.")


def enforce_budget(summary: Summary, budget: str | None) -> None:
    if budget is not None:
        check = summary.check_budget(budget)
        tell(check.message)
        if check.outcome == "failed":
            raise click.exceptions.Exit(GATE_FAILED)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show a progress bar.

    The measuring thread draws it between bursts, since a separate thread would disturb the runs.
    """
    console = Console(stderr=True)
    display = rich_progress.Progress(
        rich_progress.TextColumn("{task.description}"),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task, shown_at = display.add_task("", total=1), monotonic()

    def show(stage: str, done: float | None) -> None:
        nonlocal shown_at
        if stage == SAVING:
            # Saving takes a moment, during which a second Ctrl-C would lose the whole measurement.
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        waited = monotonic() - shown_at
        if console.is_terminal and (done is None or waited > _REDRAW_SECONDS):
            display.update(task, description=stage, completed=done or 0, refresh=True)
            shown_at = monotonic()
        elif done is None:
            shown_at = monotonic()
        elif done < 1 and waited > _LOG_SECONDS:
            tell(f"{stage}: {done:.0%}")
            shown_at = monotonic()

    with ExitStack() as undo, display:
        yield show
