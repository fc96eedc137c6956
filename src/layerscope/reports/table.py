"""The terminal view."""

import io
from collections.abc import Iterable, Sequence
from itertools import repeat

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from layerscope.analysis.shortening import shortened_together
from layerscope.formats.wording import printable
from layerscope.reports.document import Code, Column, Element, Facts, Grid, Heading, Remark, bar
from layerscope.reports.outline import outline
from layerscope.reports.view import Report, ViewOptions

_STYLES = {"plain": "", "quiet": "dim", "warning": "yellow"}
_GAP = 2
_WEIGHTS = {"name": 3, "text": 1}
_NARROWEST = {"name": 12, "text": 7}
_WHOLE_TEXT = 14
_READABLE_NAME = 20


def render(report: Report) -> str:
    return lay_out(outline(report), report.options)


def lay_out(elements: Iterable[Element], options: ViewOptions) -> str:
    text = io.StringIO()
    console = Console(
        file=text,
        width=options.width,
        force_terminal=options.color,
        force_jupyter=False,
        color_system="standard" if options.color else None,
    )
    previous = None
    for element in elements:
        follows_closely = isinstance(previous, Heading) or (
            isinstance(element, Remark) and isinstance(previous, Remark | Facts)
        )
        if previous is not None and not follows_closely:
            console.print()
        console.print(_renderable(element, options.width), soft_wrap=isinstance(element, Code))
        previous = element
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())


def _renderable(element: Element, width: int) -> RenderableType:
    match element:
        case Heading():
            return Text.assemble((printable(element.text), "bold"), "  ", (printable(element.detail), "dim"))
        case Remark():
            return Text(printable(element.text), _STYLES[element.tone])
        case Facts():
            facts = Table.grid(padding=(0, _GAP))
            facts.add_column(style="cyan", no_wrap=True)
            facts.add_column(overflow="fold")
            for label, value in element.lines:
                facts.add_row(Text(printable(label)), Text(printable(value)))
            return facts
        case Code():
            return Text("\n".join(map(printable, element.text.split("\n"))))
        case Grid():
            return _grid(element, width)


def _grid(grid: Grid, width: int) -> Text:
    widths = _column_widths(grid, width)
    rows = [[column.title for column in grid.columns], *(row.cells for row in grid.rows)]
    styles = ["bold", *(_STYLES[row.tone] for row in grid.rows)]
    columns = map(_column, grid.columns, zip(*rows, strict=True), widths, repeat(styles))
    lines = map(Text(" " * _GAP).join, zip(*columns, strict=True))
    return Text("\n", no_wrap=True, overflow="ignore").join(lines)


def _column_widths(grid: Grid, width: int) -> list[int]:
    """Figures are never cut. Names and text share the rest of the line, a name counting three times."""
    widths = []
    for index, column in enumerate(grid.columns):
        cells = [column.title, *(row.cells[index] for row in grid.rows)]
        needed = max(cell_len(printable(cell)) for cell in cells if isinstance(cell, str))
        widths.append(min(width // 12, 20) if column.kind == "bar" else needed)
    weights = {at: _WEIGHTS[column.kind] for at, column in enumerate(grid.columns) if column.kind in _WEIGHTS}
    room = width - _GAP * (len(widths) - 1) - sum(widths) + sum(widths[index] for index in weights)
    for index in sorted(weights, key=lambda index: widths[index] / weights[index]):
        fair = room * weights[index] // sum(weights.values())
        # Give a text column `_WHOLE_TEXT`, which fits most operator names, if the other columns stay
        # readable.
        spare = min(room - _READABLE_NAME * (len(weights) - 1), _WHOLE_TEXT)
        widths[index] = min(widths[index], max(fair, spare, _NARROWEST[grid.columns[index].kind]))
        room -= widths[index]
        del weights[index]
    return widths


def _column(column: Column, cells: Sequence[str | float], width: int, styles: list[str]) -> list[Text]:
    texts = [printable(cell) if isinstance(cell, str) else bar(cell, width) for cell in cells]
    parts = []
    for text, style in zip(shortened_together(texts, width), styles, strict=True):
        part = Text(text, style or ("cyan" if column.kind == "bar" else ""))
        part.align("right" if column.kind == "number" else "left", width)
        parts.append(part)
    return parts
