"""The Markdown view, for pull requests and issue trackers."""

from collections.abc import Iterable

from layerscope.formats.wording import printable
from layerscope.reports.document import Code, Element, Facts, Grid, Heading, Remark, bar
from layerscope.reports.escaping import markdown_text
from layerscope.reports.outline import outline
from layerscope.reports.view import Report

_BAR_WIDTH = 10


def render(report: Report) -> str:
    return lay_out(outline(report))


def lay_out(elements: Iterable[Element]) -> str:
    return "\n\n".join(map(_element, elements)) + "\n"


def _element(element: Element) -> str:
    match element:
        case Heading():
            return f"### {markdown_text(element.text)}\n\n{markdown_text(element.detail)}".rstrip()
        case Remark():
            return (
                f"> **{markdown_text(element.text)}**"
                if element.tone == "warning"
                else markdown_text(element.text)
            )
        case Facts():
            return "\n".join(
                f"- **{markdown_text(label)}** {markdown_text(text)}" for label, text in element.lines
            )
        case Code():  # No line of Python starts with a backtick, so none can end the block.
            return "\n".join(["```python", *map(printable, element.text.split("\n")), "```"])
        case Grid():
            rule = (
                "".join("| ---: " if column.kind == "number" else "| --- " for column in element.columns)
                + "|"
            )
            header = _row(column.title for column in element.columns)
            return "\n".join([header, rule, *(_row(row.cells) for row in element.rows)])


def _row(cells: Iterable[str | float]) -> str:
    texts = (markdown_text(cell) if isinstance(cell, str) else bar(cell, _BAR_WIDTH) for cell in cells)
    return f"| {' | '.join(texts)} |"
