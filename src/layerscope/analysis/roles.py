"""Finds a network's repeated blocks, and gives each layer its role: its name, with `*` for the block.

Repeats are found from the names or, where those say nothing, from the order of the operators.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layerscope.records.network import Layer, principal_name

_NUMBER = re.compile(r"(?<!\d)(\d{1,9})(?!\d)")
_PART = re.compile(r"[^/.]+")
_OWN_PART = re.compile(r"[/.\[]$")
_LEAST_SHARED = 0.5
_MOST_LAYERS_TO_SEARCH, _LONGEST_BLOCK, _SHORTEST_BLOCK = 5000, 500, 2


class Role(NamedTuple):
    name: str
    block: str | None = None
    """The numbers that `*` stands for, such as `3` or `2.1`. None outside the repeated blocks."""


class _Member(NamedTuple):
    name: str
    op: str
    is_module: bool
    """The name is a module's path, which all the operators of that module share."""
    form: str
    """Equal for layers that do the same work."""


def find_roles(layers: Sequence[Layer]) -> list[Role]:
    return _roles(tuple(map(_member, layers)))


def _member(layer: Layer) -> _Member:
    name = principal_name(layer)
    op = layer.op or ""
    form = repr((op, [each.shape for each in layer.inputs]))
    return _Member(name or op, op, name == layer.module, form)


@lru_cache(maxsize=4)  # Each shape group of a network asks in turn.
def _roles(members: tuple[_Member, ...]) -> list[Role]:
    roles = _by_names(members)
    if 2 * sum(role.block is not None for role in roles) < len(roles) <= _MOST_LAYERS_TO_SEARCH:
        by_structure = _by_structure(members)
        return max(roles, by_structure, key=lambda found: sum(role.block is not None for role in found))
    return roles


def _by_names(members: Sequence[_Member]) -> list[Role]:
    """Find blocks from names.

    A number is a block index if the names with its prefix continue in the same way for each of its values.
    """
    pieces = [_NUMBER.split(member.name) for member in members]
    contents: dict[str, dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    for member, split in zip(members, pieces, strict=True):
        for before, number, after in _numbers(split):
            # Exporters repeat a block's number, as in /layer1/layer1.0, and count nodes across blocks.
            contents[before][number].add((_NUMBER.sub("*", after), member.op))
    is_module = any(member.is_module for member in members)
    repeats = {before: _repeated(before, blocks, is_module) for before, blocks in contents.items()}
    return [_folded(split, repeats) for split in pieces]


def _numbers(split: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each number of a name, with the text before and after it."""
    return (("".join(split[:at]), split[at], "".join(split[at + 1 :])) for at in range(1, len(split), 2))


def _repeated(before: str, blocks: dict[str, set[tuple[str, str]]], is_module: bool) -> set[str]:
    """Those of the numbers that can follow `before` that are blocks."""
    holders = Counter(each for contents in blocks.values() for each in contents)
    return {
        number
        for number, contents in blocks.items()
        if sum(holders[each] > 1 for each in contents) >= _LEAST_SHARED * len(contents)
        and any(_holds_a_block(before, after, is_module) for after, _ in contents)
    }


def _holds_a_block(before: str, after: str, is_module: bool) -> bool:
    """`layers.3/Add` and `layer3/conv/Conv` do. `Add_3` does not, nor does the one module in `ln_2/Add`."""
    if before.endswith("-") and not after:  # ggml numbers its blocks at the end: ffn_up-3.
        return True
    depth = len(_PART.findall(after)) + is_module
    if is_module and not re.search(r"[^\W\d]", after):
        return False
    return depth >= (1 if _OWN_PART.search(before) else 2)


def _folded(split: list[str], repeats: dict[str, set[str]]) -> Role:
    folded, block, seen = list(split), [], set()
    for at, (before, number, _) in enumerate(_numbers(split)):
        word = (re.split(r"[/.]", before.rstrip("."))[-1], number)
        if word in seen or number in repeats[before]:
            folded[2 * at + 1] = "*"
            block += [] if word in seen else [number]
            seen.add(word)
    return Role("".join(folded), ".".join(block) or None)


def _by_structure(members: Sequence[_Member]) -> list[Role]:
    """Find blocks from structure: consecutive repeats of a sequence of layers with the same operators and
    shapes.
    """
    roles = [Role(member.name) for member in members]
    forms = np.unique([member.form for member in members], return_inverse=True)[1]
    stretches, places = [(0, len(members))], []
    while stretches:
        begin, end = stretches.pop()
        if repeat := _longest_repeat(forms[begin:end]):
            first, period, count = begin + repeat[0], repeat[1], repeat[2]
            places += [range(first + at, first + period * count, period) for at in range(period)]
            stretches += [(begin, first), (first + period * count, end)]
    names = [_common_name([members[at] for at in place]) for place in places]
    uses = Counter(names)
    for place, name in zip(places, names, strict=True):
        # A name such as Conv_* is ambiguous, so the role is named after its layer in the first block.
        label = name if uses[name] == 1 else f"{members[place[0]].op or name} like {members[place[0]].name}"
        for block, at in enumerate(place):
            roles[at] = Role(label, str(block))
    return roles


def _longest_repeat(forms: np.typing.NDArray[np.intp]) -> tuple[int, int, int] | None:
    """The start, period and count of the repeat that saves the most rows."""
    best, most_saved = None, 0
    for period in range(_SHORTEST_BLOCK, min(len(forms) // 2, _LONGEST_BLOCK) + 1):
        breaks = np.flatnonzero(np.concatenate([[True], forms[period:] != forms[:-period], [True]]))
        longest = int(np.diff(breaks).argmax())
        copies = int(breaks[longest + 1] - breaks[longest] - 1) // period
        if copies * period > most_saved:
            best, most_saved = (int(breaks[longest]), period, copies + 1), copies * period
    return best


def _common_name(members: list[_Member]) -> str:
    splits = [_NUMBER.split(member.name) for member in members]
    if len({tuple(split[::2]) for split in splits}) > 1:
        return f"{members[0].op or members[0].name} *"
    return "".join(pieces[0] if len(set(pieces)) == 1 else "*" for pieces in zip(*splits, strict=True))
