"""Fits long layer names into a column."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

_PATH_BREAK = re.compile(r"(?<=[^/\s]/)|(?<=\w\.)(?=[^\W\d])|(?=\s)|(?<=\s)")
_FEWEST_PARTS = 2
_MOST_ABBREVIATIONS = 100
_BLOCK_NUMBER = re.compile(r"\d[./]")
_LONG_WORD = re.compile(r"[^\W\d]{2,}…?")


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long name. Block numbers, as in `layer.3/`, are the last to go."""
    if cell_len(text) > width and _BLOCK_NUMBER.search(text):
        text = _abbreviated(_without_unnumbered_parts(text, width), width)
    return _without_middle(text, width)


def _without_unnumbered_parts(text: str, width: int) -> str:
    parts = _PATH_BREAK.split(text)
    words = [at for at, part in enumerate(parts) if any(map(str.isalpha, part))]
    for at in words[:-_FEWEST_PARTS]:
        if cell_len(text) > width and not any(map(str.isdigit, parts[at])):
            parts[at] = "…"
            text = _joined(parts)
    return text


def _abbreviated(text: str, width: int) -> str:
    """Take letters off the end of the longest word, until the text fits or no word is left to shorten."""
    for _ in range(_MOST_ABBREVIATIONS):
        word = max(_LONG_WORD.finditer(text), key=lambda found: len(found[0]), default=None)
        if cell_len(text) <= width or not word:
            break
        letters = word[0].rstrip("…")
        kept = max(len(letters) - max((cell_len(text) - width) // 2, 1), len(letters) // 2)
        text = _joined([text[: word.start()], letters[:kept], "…", text[word.end() :]])
    return text


def _joined(parts: Sequence[str]) -> str:
    return re.sub("…[…/.]*…|…\\.(?=\\d)", "…", "".join(parts))


def _without_middle(text: str, width: int) -> str:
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
        text = _joined(kept)
    return text
