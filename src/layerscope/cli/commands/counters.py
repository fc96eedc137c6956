import click

from layerscope.cli.terminal import deliver, screen
from layerscope.reports.counter_sources import source_elements
from layerscope.reports.table import lay_out
from layerscope.reports.view import ViewOptions
from layerscope.runtime.counter_sources import counter_sources


@click.command("counters")
def command() -> None:
    """List the counters, and explain any that are unavailable."""
    deliver(lay_out(source_elements(counter_sources()), ViewOptions(**screen())))
