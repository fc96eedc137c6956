"""plotly.js, from its Python package, as a page carries it."""

import re
from functools import cache

# The bundle is modules, each after those that it needs: the core, which has scatter plots, then bars, then
# the other kinds of chart. The last module lists the kinds: `core.register([bars(),boxes(),…])`.
_LAST_MODULE = re.compile(
    r"(?P<head>var [\w$]+=[\w$]+\(\([\w$,]+\)=>\{[^{}\[]+"
    r"\.register\(\[(?P<bars>[\w$]+)\(\))(?:,[\w$]+\(\)){30,}"
)
_MODULE_BODY = r"=[\w$]+\(\([\w$,]+\)=>\{[^{}]+\}\);"


@cache
def plotly_source() -> str:
    """Without the other kinds, which are three quarters of it. A bundle of another shape stays whole."""
    from plotly.offline import get_plotlyjs

    source: str = get_plotlyjs()
    last = _LAST_MODULE.search(source)
    bars = last and re.search(f"var {re.escape(last['bars'])}{_MODULE_BODY}", source)
    if not (last and bars and 'name:"bar"' in source[: bars.end()]):
        return source
    return source[: bars.end()] + last["head"] + source[last.end() :]
