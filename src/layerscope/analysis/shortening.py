"""Fits long layer names into a column."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

_PATH_BREAK = re.compile(r"(?<=[^/\s]/)|(?<=\w\.)(?=[^\W\d])|(?=\s)|(?<=\s)")
_WORD_BREAK = re.compile(_PATH_BREAK.pattern + r"|(?<=[^\W_]_)(?=[^\W\d_])")
_FEWEST_PARTS = 2
_BLOCK_NUMBER = re.compile(r"\d[./_]")
_WORD = re.compile(r"([^\W\d_]+)…?")
_STAGES = ((2, 6), (1, 4), (0, 1))
"""Increasingly strong ways to shorten a path: how many of its last parts to keep, and how many letters of a
word.
"""
_LONGEST_TO_ABBREVIATE = 1000


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long name. Block numbers, as in `layer.3/`, are the last to go."""
    if len(text) <= _LONGEST_TO_ABBREVIATE and _BLOCK_NUMBER.search(text):
        for parts, letters in _STAGES:
            if cell_len(text) > width:
                text = _abbreviated(_without_unnumbered_parts(text, width, parts), width, letters)
    return _without_middle(text, width)


def _without_unnumbered_parts(text: str, width: int, last_parts: int) -> str:
    parts = _WORD_BREAK.split(text)
    words = [at for at, part in enumerate(parts) if any(map(str.isalpha, part))]
    for at in words[: max(len(words) - last_parts, 0)]:
        if cell_len(text) > width and not any(map(str.isdigit, parts[at])):
            parts[at] = "…"
            text = _joined(parts)
    return text


def _abbreviated(text: str, width: int, fewest_letters: int) -> str:
    """Take letters off the end of the longest word, until the text fits or every word is short."""
    while cell_len(text) > width:
        word = max(_WORD.finditer(text), key=lambda found: len(found[1]), default=None)
        if not word or len(word[1]) <= fewest_letters + 1:
            break
        text = _joined([text[: word.start()], word[1][:-1], "…", text[word.end() :]])
    return text


def _joined(parts: Sequence[str]) -> str:
    return re.sub(r"…[…/._]*…|…[._](?=\d)", "…", "".join(parts))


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
