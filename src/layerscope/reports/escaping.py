"""Keeps users' text from being read as Markdown or as a spreadsheet formula."""

import re

from layerscope.formats.wording import printable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&#!$@]")


def markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
