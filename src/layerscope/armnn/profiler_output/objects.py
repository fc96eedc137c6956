"""Parses what Arm NN prints as JSON, which often is not.

Old versions repeat keys and leave stray bytes in them, no version escapes names, and the layer details
have missing and surplus commas.
"""

import json
import re
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import FormatError

MAX_DEPTH = 500

_MOMENT = re.compile(r"\((Start|Stop)\)")
_TOKEN = re.compile(
    r'[^"{}\[\]]*+(?:(?P<bracket>[{}\[\]])'
    r'|"raw"\s*+:\s*+\[(?P<raw>[^\]{}]*+)\]'
    # A key that is valid JSON may have any length. Any other key is limited to 4096 characters.
    r'|"(?P<key>(?:[^"\\\n]|\\.)*+|.{0,4096}?)"\s*+:\s*+'
    r'(?:(?P<opens>[{\[])|"(?P<text>(?:[^"\\\n]|\\.)*+)"|(?P<bare>[\w.+-]++)))',
    re.DOTALL,
)


@dataclass
class Node:
    """An object or an array."""

    key: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    raw: NDArray[np.float64] | None = None
    children: list["Node"] = field(default_factory=list)
    closed: bool = False


def parse(text: str, at: int, name: str) -> tuple[Node, int]:
    """The object that opened just before `at`, as far as it can be read, and where reading stopped."""
    root = Node()
    stack = [root]
    while stack and (token := _TOKEN.match(text, at)):
        at = token.end()
        if token["raw"] is not None:
            raw = _numbers(token["raw"])
            # The clock's origin is arbitrary, so a start or a stop can be negative. A duration cannot.
            if raw is None or ((raw < 0).any() and not _MOMENT.search(stack[-1].key)):
                line = text.count("\n", 0, token.start("raw")) + 1
                raise FormatError(
                    f"{name}, line {line}: the list of times holds "
                    f"{'something that is no time' if raw is None else 'a negative duration'}. "
                    "Print the profile to a file of its own, where no other output can mix with it."
                )
            stack[-1].raw = raw
        elif token["opens"] or token["bracket"] in ("{", "["):
            stack[-1].children.append(Node(_unescaped(token["key"] or "")))
            stack.append(stack[-1].children[-1])
            if len(stack) > MAX_DEPTH:
                raise FormatError(
                    f"{name} nests beyond the limit of {MAX_DEPTH} levels. Use Arm NN's own output."
                )
        elif token["bracket"]:
            stack.pop().closed = True
        else:
            stack[-1].fields[_unescaped(token["key"])] = _unescaped(token["bare"] or token["text"])
    return root, at


def _numbers(text: str) -> NDArray[np.float64] | None:
    try:
        values = np.array(text.replace(",", " ").replace('"', " ").split(), np.float64)
    except ValueError:
        return None
    return values if (np.abs(values) < 9e18).all() else None


def _unescaped(text: str) -> str:
    """Undo JSON escapes. Arm NN writes none, but a tool that rewrote the file may have added them."""
    try:
        return str(json.loads(f'"{text}"')).encode(errors="replace").decode() if "\\" in text else text
    except ValueError:
        return text
