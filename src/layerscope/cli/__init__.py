"""The command line. Each module of `commands` defines one `command`."""

import importlib
import io
import logging
import math
import pkgutil
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from layerscope.cli import commands
from layerscope.errors import LayerscopeError
from layerscope.formats.scratch import full_temporary_folder, remove_leftovers
from layerscope.formats.wording import printable
from layerscope.platforms.clock import monotonic
from layerscope.recorder import implementation

BAD_INPUT, OUR_FAULT, INTERRUPTED, READER_LEFT = 2, 3, 130, 141

_UNWINDING_SECONDS = 2.0


def tell(message: str) -> None:
    """Write to standard error. Messages quote names from files, which must not drive the terminal."""
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def tell_of_fault() -> None:
    tell(f"{traceback.format_exc()}This is a fault in layerscope. Please report it with the above.")


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"Warning: {record.getMessage()}")


class _Terminated(BaseException):
    pass


@contextmanager
def _tidy_when_terminated() -> Iterator[None]:
    """SIGTERM, as from a CI job's time limit, still ends us, but leaves no half-written file."""

    def unwind(*_: object) -> None:
        raise _Terminated

    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C stays a KeyboardInterrupt, even where an extension that is loading turns it into ImportError."""
    heard_at = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal heard_at
        heard_at = monotonic()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception as error:
        if monotonic() - heard_at < _UNWINDING_SECONDS and not isinstance(error, click.exceptions.Exit):
            raise KeyboardInterrupt from error
        raise
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        logger, warnings = logging.getLogger("layerscope"), _Warnings(logging.WARNING)
        logger.addHandler(warnings)
        try:
            with _tidy_when_terminated(), _interruptible():
                remove_leftovers()
                remove_leftovers(Path())
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BrokenPipeError:  # As after `| head`. Click's status for it, 1, would mean that a gate failed.
            sys.stdout = io.StringIO()  # Otherwise Python tries to flush the remaining output at exit.
            ctx.exit(READER_LEFT)
        except LayerscopeError as error:
            tell(f"Error: {error}")
            if full := full_temporary_folder():
                tell(full)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            tell("Interrupted.")
            ctx.exit(INTERRUPTED)
        except Exception as error:
            if full := full_temporary_folder():
                tell(f"Error: {full} The command stopped on {error!r}.")
                ctx.exit(BAD_INPUT)
            tell_of_fault()
            ctx.exit(OUR_FAULT)
        finally:
            logger.removeHandler(warnings)


def _show_version(ctx: click.Context, param: click.Parameter, asked: bool) -> None:
    if asked:
        click.echo(f"layerscope {version('layerscope')} ({implementation()} recorder)")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and which recorder is in use.",
)
def main() -> None:
    """Where a neural network's inference time goes, layer by layer, on any engine."""
