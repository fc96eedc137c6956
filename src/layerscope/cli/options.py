"""Options that several commands share. They arrive under the names that the Python API uses."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from layerscope.analysis.checks import parse_budget
from layerscope.analysis.grouping import GROUPINGS
from layerscope.analysis.shape_groups import PHASES
from layerscope.reports.view import VIEWS, names_a_view

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, readable=False)
SECONDS = click.FloatRange(min=0, min_open=True)

_STANDARD_OUTPUT = Path("-")


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _assignments(convert: Callable[[str], Any], example: str) -> Callable[..., dict[str, Any]]:
    def parse(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
        parsed = {}
        for text in (part for each in texts for part in _listed(each, convert)):
            # A dimension's name and an option's value may both contain an equals sign.
            name, equals, value = text.partition("=") if convert is str else text.rpartition("=")
            try:
                if not (name and equals):
                    raise ValueError(text)
                parsed[name.strip()] = convert(value.strip())
            except ValueError:
                raise click.BadParameter(f"{text!r} is not of the form {example}.") from None
        return parsed

    return parse


def _listed(text: str, convert: Callable[[str], Any]) -> list[str]:
    """`batch=1,length=8` is two sizes. An option's value may hold anything."""
    several = convert is not str and text.count("=") > 1
    return re.split(r"(?<=\d)\s*[,;]\s*(?=[^\d\s][^=]*=)", text) if several else [text]


def _sizes(text: str) -> list[int]:
    # A leading zero, as in 1,024, shows that the comma groups digits. Reading two sizes would be wrong.
    if re.search(r",\s*0\d", text):
        raise ValueError(text)
    return [int(size) for size in text.split(",")]


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.lower().strip("[](), ")
    return () if sizes in ("", "scalar") else tuple(map(int, re.split("[x×,]", sizes)))


def _warmup(ctx: click.Context, param: click.Parameter, text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither 'auto' nor a number of runs.")
    return int(text)


def _capture_path(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and names_a_view(path):
        capture = path.with_suffix(".lsc")
        raise click.BadParameter(
            f"This command's -o names the capture, not a report. Use -o {capture}, and then run: "
            f"layerscope report {capture} -o {path}"
        )
    return path


def _grouping(ctx: click.Context, param: click.Parameter, by: str | None) -> str | None:
    if not ctx.params.get("depth"):
        return by
    if by not in (None, "module"):
        raise click.BadParameter("--depth applies only to modules. Leave it out, or use --by module.")
    return "module"


input_options = together(
    click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=N[,N...]",
        callback=_assignments(_sizes, "batch=1"),
        help="Set a dynamic dimension. Several sizes are measured in turn.",
    ),
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="INPUT=1x3x224x224",
        callback=_assignments(_shape, "input=1x3x224x224"),
        help="Set the shape of an input.",
    ),
    click.option(
        "--inputs",
        type=FILE,
        metavar="FILE.npz",
        help="Real inputs: arrays by input name, or a folder of such files. Missing inputs are generated.",
    ),
    click.option(
        "--option",
        "options",
        multiple=True,
        metavar="K=V",
        callback=_assignments(str, "optimization=basic"),
        help="Set an engine option, such as provider=CUDA. Can be repeated.",
    ),
)

generation_options = together(
    click.option(
        "--prompt-tokens",
        type=click.IntRange(min=1),
        metavar="N",
        help="For a language model: the length of the prompt.  [default: 128]",
    ),
    click.option(
        "--new-tokens",
        type=click.IntRange(min=1),
        metavar="N",
        help="For a language model: the tokens to generate.  [default: 32]",
    ),
)

CPUS_HELP = "Run only on these cores, such as 4-7, big or little."
cpus_option = click.option("--cpus", metavar="LIST", help=CPUS_HELP)

measuring_options = together(
    cpus_option,
    click.option(
        "--runs", type=click.IntRange(min=1), metavar="N", help="Make N profiled and N unprofiled runs."
    ),
    click.option(
        "--seconds",
        type=SECONDS,
        metavar="S",
        help="Measure for this long.  [default: 3]",
    ),
    click.option(
        "--threads", type=click.IntRange(min=1), metavar="N", help="Engine threads.  [default: the engine's]"
    ),
)


def _budget(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    """Checked here, so that a mistake is refused before anything is measured."""
    if text is not None:
        parse_budget(text)
    return text


skip_option = click.option(
    "--skip",
    metavar="memory,limits",
    help="Do not measure the peak resident memory, or the machine's limits.  [default: $LAYERSCOPE_SKIP]",
)

budget_option = click.option(
    "--budget", metavar="33ms", callback=_budget, help="Exit with status 1 if the p95 latency is over this."
)


def _rate(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else float(re.sub(r"(?i)\s*(hz|fps)\s*$", "", text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number of inferences a second, such as 30.") from None


rate_option = click.option(
    "--rate", metavar="HZ", callback=_rate, help="Run this many times a second, as a camera would."
)

capture_option = click.option(
    "-o",
    "--output",
    type=FILE,
    callback=_capture_path,
    metavar="FILE",
    help="Where to save the capture.  [default: NAME.lsc, with a number if that exists]",
)

output_option = click.option(
    "-o",
    "--output",
    type=FILE,
    callback=lambda ctx, param, path: None if path == _STANDARD_OUTPUT else path,
    metavar="OUT",
    help="Write the report to this file. Its extension sets the format: txt, json, csv, md or html.",
)

reader_options = together(
    click.option(
        "--model",
        type=FILE,
        metavar="FILE",
        help="The model that an ONNX Runtime profile or an ETDump came from. Adds its names and MACs.",
    ),
    click.option(
        "--option",
        "options",
        multiple=True,
        metavar="K=V",
        callback=_assignments(str, "time_unit=cycles"),
        help="For an ETDump: etrecord=FILE, or time_unit=ns, us, ms, s or cycles.",
    ),
)

format_option = click.option(
    "--format",
    type=click.Choice(list(VIEWS), case_sensitive=False),
    help="The report's format.  [default: table]",
)

warmup_option = click.option(
    "--warmup",
    default="auto",
    metavar="auto|N",
    callback=_warmup,
    help="The number of warm-up runs, which are left out of the figures.  [default: auto]",
)

phase_option = click.option(
    "--phase",
    type=click.Choice(PHASES, case_sensitive=False),
    help="Show one phase of a language model.  [default: both]",
)

view_options = together(
    format_option,
    click.option(
        "--by",
        type=click.Choice(GROUPINGS, case_sensitive=False),
        callback=_grouping,
        help="How to group layers.  [default: layer, or role for a language model]",
    ),
    click.option(
        "--depth",
        type=click.IntRange(min=1),
        metavar="N",
        is_eager=True,
        help="Group by module, keeping N levels of the path.",
    ),
    click.option(
        "--top", type=click.IntRange(min=0), metavar="N", help="Show the N largest rows; 0 for all."
    ),
    warmup_option,
)
