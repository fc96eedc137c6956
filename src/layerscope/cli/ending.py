"""How the commands that run a user's program end: with its report, and with its exit status."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from layerscope.analysis.runs import Warmup
from layerscope.api.capture import load
from layerscope.cli import tell, tell_of_fault
from layerscope.cli.terminal import deliver, screen, warn_of_loss
from layerscope.errors import LayerscopeError
from layerscope.platforms.processes import end_like


def try_to_report(capture: Path, *, stderr: bool, format: str | None, warmup: Warmup, **view: Any) -> None:
    """The exit status is the program's, whatever becomes of the report."""
    try:
        summary = load(capture).summary(warmup=warmup)
        if not stderr or format not in (None, "table"):  # A table on standard error begins with the loss.
            warn_of_loss(summary)
        text = summary.render(format or "table", **view, **screen(stderr=stderr))
        deliver(text, stderr=stderr, format=format)
    except LayerscopeError as error:
        tell(f"Warning: {error}")
    except OSError:
        raise  # Standard error is closed, so no message can be shown.
    except Exception:
        tell_of_fault()


def exit_with(status: int) -> NoReturn:
    """A negative status is the signal that ended the program."""
    if status < 0:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
    raise click.exceptions.Exit(end_like(status))
