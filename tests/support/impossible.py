"""Checks a summary for values that no real program can have."""

import math
import re

import pytest

FASTEST_CORE_GMACS = 5000
_SIGNED = {"event_cost_us", "unattributed_us"}
_ABSURD_TEXT = re.compile(r"\bnan\b|\binf\b|[+-]\d{4,}%|(?<![\d.])-\d[\d.]* (µs|ms|s)\b.*median")


def assert_possible(summary):
    found = summary.to_dict()
    _assert_numbers(found, "summary")
    for network in found["networks"]:
        cores = network["threads"] or (found["machine"] or {}).get("cores") or 256
        for part in (network, *network["shape_groups"]):
            _assert_figures(part, cores * FASTEST_CORE_GMACS)
        if groups := network["shape_groups"]:
            assert sum(each["inferences"] for each in groups) == network["inferences"]
            _assert_shares(groups)
    assert not _ABSURD_TEXT.search(str(summary))


def _assert_numbers(value, path):
    if isinstance(value, dict):
        for key, each in value.items():
            _assert_numbers(each, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for each in value:
            _assert_numbers(each, path)
    elif isinstance(value, int | float):
        assert math.isfinite(value), path
        assert value >= 0 or path.rpartition(".")[2] in _SIGNED or ".counters" in path, path


def _assert_shares(rows):
    if shares := [each["share"] for each in rows if each["share"] is not None]:
        assert sum(shares) == pytest.approx(1)


def _assert_figures(part, fastest):
    layers, latency = part["layers"], part["latency"]
    _assert_shares(layers)
    assert all((each["gmacs_per_s"] or 0) <= fastest for each in (part, *layers))
    assert part["overhead_ratio"] is None or part["overhead_ratio"] >= 0.8
    if latency:
        order = [latency[name] for name in ("min_us", "median_us", "p95_us", "p99_us", "max_us")]
        assert order == sorted(order)
        assert latency["count"] + sum(each["count"] for each in part["left_out"]) == part["inferences"]
    for layer in layers:
        assert layer["p95_us"] is None or layer["median_us"] <= layer["p95_us"] * (1 + 1e-9)
    if part["unattributed_us"] is not None and layers:
        in_layers = sum(each["mean_us"] or 0 for each in layers) - part["overlap_us"]
        assert in_layers + part["unattributed_us"] == pytest.approx(part["profiled_us"])
        # An engine may round each layer up by a microsecond.
        assert part["unattributed_us"] >= -len(layers)
