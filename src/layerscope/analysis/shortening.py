"""Fits long layer names into a column."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

_PATH_BREAK = re.compile(r"(?<=[^/\s]/)|(?<=\w\.)(?=[^\W\d])|(?=\s)|(?<=\s)")
_FEWEST_PARTS = 2


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long name: layers differ mostly at the end."""
    keep = width - 1
    while cell_len(text) > width:
        head = keep // 3
        cut = f"{text[:head]}…{text[len(text) - (keep - head) :]}"
        if cell_len(cut) <= width or keep <= 0:
            return cut
        keep -= 1
    return text


def shortened_together(names: Sequence[str], width: int) -> list[str]:
    """Fit a column of paths by leaving out the parts that most share, so that they stay different."""
    paths = [_PATH_BREAK.split(name) for name in names]
    holders = Counter(part for parts in paths for part in set(parts))
    return [shortened(_without_shared_parts(parts, holders, width), width) for parts in paths]


def _without_shared_parts(parts: list[str], holders: Counter[str], width: int) -> str:
    text = "".join(parts)
    if not {"/", "."} & set(text):
        return text
    words = [at for at, part in enumerate(parts) if any(map(str.isalpha, part))]
    kept = list(parts)
    # Numbered parts, such as `layer.3`, say most about where a layer is.
    words.sort(
        key=lambda at: (holders[parts[at]] == 1, any(map(str.isdigit, parts[at])), -holders[parts[at]])
    )
    for at in words[:-_FEWEST_PARTS]:
        if cell_len(text) <= width or holders[parts[at]] == 1:
            break
        kept[at] = "…"
        text = re.sub("…+", "…", "".join(kept))
    return text
