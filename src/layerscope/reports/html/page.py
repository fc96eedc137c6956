"""Puts a page together: a template, its data, and the styles and scripts that go inside it."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup
from numpy.typing import NDArray
from plotly.offline import get_plotlyjs

from layerscope.formats import wording
from layerscope.reports.document import Element
from layerscope.reports.html.palette import HEAT_STEPS
from layerscope.reports.html.thinning import LANDMARKS

Json = dict[str, Any]

_SHARED_SCRIPTS = ("dom", "theme", "tooltip", "selection", "sums", "charts", "table")
_STYLES = ("theme", "page", "views", "module_map", "maps")
_MODULE_SYNTAX = re.compile(r"^import .*\n|^export ", re.MULTILINE)


def fill_page(template: str, scripts: tuple[str, ...], data: Json, **context: Any) -> str:
    """A whole document. Its policy allows our script, and plotly as a blob, but no request."""
    own = _MODULE_SYNTAX.sub("", "\n".join(_static(f"{name}.js") for name in _SHARED_SCRIPTS + scripts))
    policy = (
        f"default-src 'none'; script-src {_digest(own)} blob:; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return _fill(
        template,
        policy=policy,
        style=Markup("".join(_static(f"{name}.css") for name in _STYLES)),
        script=Markup(own),
        plotly=Markup(get_plotlyjs() if data["charts"] else ""),
        data=Markup(_embedded(data)),
        **context,
    )


def fill_fragment(elements: Iterable[Element]) -> str:
    return _fill("compact", elements=elements, style=Markup(_static("compact.css")))


def rounded(value: float | None) -> float | None:
    """Seven significant digits, which keeps a page's data small."""
    return None if value is None else float(f"{value:.7g}")


def packed(values: NDArray[Any], dtype: str) -> str:
    """A column for a page's data. `unpack` in timeline.js reads it."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _fill(template: str, **context: Any) -> str:
    return _templates().get_template(f"{template}.html.jinja").render(context)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("layerscope.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, Markup) else _readable(value),
    )
    templates.filters |= {"duration": wording.duration, "percent": wording.percent}
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.globals |= {"HEAT_STEPS": HEAT_STEPS, "LANDMARKS": LANDMARKS}
    return templates


def _static(name: str) -> str:
    return (files("layerscope.reports.html") / "static" / name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _embedded(data: Json) -> str:
    """With no `<` left, nothing in the data can end its script element."""
    return json.dumps(_readable(data), ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _readable(value: Any) -> Any:
    match value:
        case str():
            return wording.printable(value)
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {key: _readable(each) for key, each in value.items()}
        case list() | tuple():
            return [_readable(each) for each in value]
        case _:
            return value
