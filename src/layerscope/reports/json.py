"""The JSON view: the whole summary, with the groups that were asked for beside each network's layers."""

from typing import Any

import msgspec

from layerscope.analysis.grouping import group_layers
from layerscope.reports.view import Report


def render(report: Report) -> str:
    return as_json(as_dict(report))


def as_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"


def as_plain(value: Any) -> Any:
    """As a reader of the JSON gets it: lists for tuples, and None for NaN."""
    return msgspec.json.decode(msgspec.json.encode(value))


def as_dict(report: Report) -> dict[str, Any]:
    options = report.options
    result: dict[str, Any] = as_plain(report.summary)
    for network, fields in zip(report.summary.networks, result["networks"], strict=True):
        groups = options.as_data(group_layers(network.in_phase(options.phase), options.by, options.depth))
        fields |= {"grouped_by": options.by, "groups": as_plain(groups)}
    return result
