"""Fits users' names to the character set and length that the protocol allows."""

import re

from layerscope.formats.wording import printable

LONGEST_LABEL = 4000
"""A label has to fit one of Arm NN's packets."""

PROFILED = "profiled"
"""The name of an inference that a layer profiler slowed, and whose layers are not on the timeline."""

INCOMPLETE = "layerscope incomplete: "
"""The prefix of a label that describes missing data. No entity uses the label, so other readers ignore it."""

INPUT, OUTPUT = "Input", "Output"
"""The operators of the layers that get a new workload on every inference."""

_SPELT_OUT = str.maketrans({"%": "percent", "µ": "u", "μ": "u", "°": "deg", "/": "_per_"})


def wire_text(text: str, longest: int = LONGEST_LABEL) -> str:
    """ASCII with escapes, and the middle cut out if it is too long."""
    text = printable(text).encode("ascii", "backslashreplace").decode()
    if len(text) <= longest:
        return text
    head = longest // 3
    return f"{text[:head]}...{text[head + 3 - longest :]}"


def wire_name(text: str, longest: int = LONGEST_LABEL) -> str:
    """Letters, digits and underscores only."""
    return re.sub(r"\W", "_", wire_text(text, longest))


def wire_units(units: str) -> str:
    return wire_name(units.translate(_SPELT_OUT))
