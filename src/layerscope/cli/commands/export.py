import re
import sys
from pathlib import Path

import click

from layerscope.api.capture import load
from layerscope.cli import tell
from layerscope.cli.options import FILE, reader_options
from layerscope.exports import export_formats
from layerscope.formats.output import refuse_to_overwrite


def _range(ctx: click.Context, param: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d{1,15})\s*(?:([-–]|\.\.)\s*(\d{0,15})\s*)?", text)):
        raise click.BadParameter(f"{text!r} is not of the form 10-19, 10- or 10.")
    first, dash, last = found.groups()
    return range(int(first), sys.maxsize if dash and not last else int(last or first) + 1)


@click.command("export")
@click.argument("file", type=FILE)
@click.option(
    "--format",
    required=True,
    type=click.Choice(export_formats(), case_sensitive=False),
    help="The format to write.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=FILE,
    metavar="OUT",
    help="The file to write, or for parquet the folder.",
)
@click.option(
    "--inferences",
    metavar="FIRST-LAST",
    callback=_range,
    help="Only these runs of each network, counted from 0, both ends included: 10-19, 10- or 10.",
)
@click.option("--details", is_flag=True, help="With armnn-json, add each layer's tensors and parameters.")
@reader_options
def command(
    file: Path,
    format: str,
    output: Path,
    inferences: range | None,
    details: bool,
    model: Path | None,
    options: dict[str, str],
) -> None:
    """Convert a capture or profile to Perfetto, Parquet and others."""
    refuse_to_overwrite(output, file, model, *map(Path, options.values()))
    load(file, model=model, options=options).export(output, format, inferences=inferences, details=details)
    tell(f"Wrote {output}")
