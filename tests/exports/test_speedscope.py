"""The speedscope export."""

import json
from collections import Counter
from pathlib import Path

from support.command import cli, refusal
from support.export_samples import timeline
from support.sampled import requests


def exported(*options):
    """Each profile's milliseconds by stack."""
    cli("export", requests(), "--format", "speedscope", "-o", "out.json", *options)
    content, profiles = json.loads(Path("out.json").read_text()), {}
    for profile in content["profiles"]:
        assert (profile["type"], profile["unit"]) == ("sampled", "microseconds")
        times = profiles[profile["name"]] = Counter()
        for stack, weight in zip(profile["samples"], profile["weights"], strict=True):
            times[";".join(content["shared"]["frames"][each]["name"] for each in stack)] += weight / 1000
    return {name: {key: round(ms) for key, ms in times.items()} for name, times in profiles.items()}


def test_one_profile_reaches_the_layers_and_each_thread_has_its_own():
    shared = {"main;(imports)": 100, "main;handle;decode;resize": 300, "main;accept;(waiting)": 500}
    assert exported() == {
        "All threads, down to layers": shared
        | {"main;handle;net;stem (Conv)": 150, "main;handle;net;fc (Gemm)": 50},
        "main": shared | {"main;handle;net": 200},
        "watchdog": {"watchdog;(waiting)": 1100},
    }


def test_a_range_of_inferences_cuts_the_samples():
    profiles = exported("--inferences", "10-11")
    assert profiles["main"]["main;handle;net"] == 8
    assert profiles["watchdog"] == {"watchdog;(waiting)": 24}


def test_a_source_without_samples_is_refused():
    assert "needs stack samples" in refusal("export", timeline(), "--format", "speedscope", "-o", "out.json")
