"""The command line. Each module of `commands` defines one `command`."""

import importlib
import logging
import pkgutil
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import click

from layerscope.cli import commands
from layerscope.errors import LayerscopeError
from layerscope.formats.wording import printable
from layerscope.recorder import implementation

BAD_INPUT, OUR_FAULT, INTERRUPTED = 2, 3, 130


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
            with _tidy_when_terminated():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except LayerscopeError as error:
            tell(f"Error: {error}")
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            tell("Interrupted.")
            ctx.exit(INTERRUPTED)
        except Exception:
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
