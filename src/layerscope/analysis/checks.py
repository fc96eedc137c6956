"""Limits that a measurement must meet, such as a budget for its latency."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.statistics import FEWEST_RUNS
from layerscope.errors import UsageError
from layerscope.formats.wording import duration

Outcome = Literal["passed", "failed", "inconclusive"]

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "μs": 1.0}
# In `1,500ms` the comma could be a decimal mark or group digits, so that form is refused.
_TIME = re.compile(r"(\d+,(?!\d{3}\D)\d+|\d*\.?\d+(?:e-?\d+)?)\s*(s|ms|us|μs)")


class Check(Struct, kw_only=True):
    kind: Literal["slowdown", "budget", "cosine"]
    limit: float
    """0.05 for a slowdown of 5%, microseconds for a budget, or the least cosine."""
    outcome: Outcome
    message: str


def parse_budget(text: object) -> float:
    """'33ms' in microseconds. A bare number is refused, as its unit would be a guess."""
    match = _TIME.fullmatch(str(text).strip().casefold())
    microseconds = float(match[1].replace(",", ".")) * _MICROSECONDS[match[2]] if match else 0
    if not 0 < microseconds < math.inf:
        raise UsageError(f"The budget cannot be {text!r}. Give a time with its unit, such as 33ms or 0.5s.")
    return microseconds


def highest_p95(network: NetworkSummary) -> tuple[float, str] | None:
    """Among the network and its shape groups, the highest p95 latency, and the name of what has it."""
    if not network.latency:
        return None
    found = [(network.latency.p95_us, network.label)]
    found += [
        (group.latency.p95_us, f"{network.label} on {group.phase or group.label}")
        for group in network.shape_groups
        if network.shapes_vary and group.latency and group.latency.count >= FEWEST_RUNS
    ]
    return max(found, key=lambda each: each[0])


def check_networks(networks: Sequence[NetworkSummary], budget_us: float) -> Check:
    """The budget applies to each network that ran, and to each of its shape groups."""
    found = [(network, highest_p95(network)) for network in networks if network.inferences != 0]
    p95_us, name = max((highest for _, highest in found if highest), default=(None, "this profile"))
    unknown = [network.label for network, highest in found if not highest]
    if unknown and (p95_us or 0) <= budget_us:
        return budget_check(None, unknown[0], budget_us)
    return budget_check(p95_us, name, budget_us)


def budget_check(p95_us: float | None, name: str, budget_us: float) -> Check:
    if p95_us is None:
        raise UsageError(
            f"The budget cannot be checked: {name} has no single runs without a profiler, so it has no p95 "
            "latency. Measure it with `layerscope run`, or record more of its runs."
        )
    is_over = p95_us > budget_us
    message = (
        f"Gate {'failed' if is_over else 'passed'}: the p95 latency of {name} is {duration(p95_us)}, "
        f"{'over' if is_over else 'within'} the budget of {duration(budget_us)}."
    )
    return Check(kind="budget", limit=budget_us, outcome="failed" if is_over else "passed", message=message)
