"""Numbers and names as people read them, for messages and reports."""

from collections import Counter
from collections.abc import Iterable, Sequence

UNKNOWN = "–"


def significant(value: float, digits: int = 3) -> str:
    """So many significant digits, or all of those before the point."""
    size = abs(float(f"{value:.{digits}g}"))
    if 0 < size < 0.01:
        return f"{value:.{digits - 1}g}"
    return f"{value:,.{max(digits - len(f'{size // 1:.0f}'), 0) if size else 0}f}"


def duration(microseconds: float | None, digits: int = 3) -> str:
    if microseconds is None:
        return UNKNOWN
    size = abs(microseconds)
    unit, scale = ("s", 1e6) if size >= 999_500 else ("ms", 1e3) if size >= 999.5 else ("µs", 1)
    return f"{significant(round(microseconds / scale, digits + (-1 if scale == 1 else 3)), digits)} {unit}"


def quantity(value: float | None, unit: str = "", digits: int = 3) -> str:
    """With a decimal prefix: 4.09 GMAC, 12.5 MB."""
    if value is None:
        return UNKNOWN
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= scale * (1 if unit else 100 if prefix == "k" else 1):
            return f"{significant(value / scale, digits)} {prefix}{unit}"
    return f"{f'{value:,.0f}' if float(value).is_integer() else significant(value, digits)} {unit}".rstrip()


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Control and formatting characters become escapes, so that a name cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def tally(names: Iterable[str]) -> str:
    """The commonest first: `ADD ×3, MUL`."""
    counts = Counter(names).most_common()
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts)


def first_few(texts: Sequence[str], most: int) -> str:
    """A list that is cut after `most` items: `a, b and 3 more`."""
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
