"""Arm NN's IProfiler output, JSON or text, alone or inside a program's log."""

import re

from layerscope.armnn.profiler_output.event_log import HEADING, WORKLOAD_ROW, logged_profiles
from layerscope.armnn.profiler_output.parsed import ParsedProfile, profile_items
from layerscope.armnn.profiler_output.printed import EVENT, OPENING, fragment_profiles, printed_profiles
from layerscope.errors import FormatError
from layerscope.formats.profiles import CUT_SHORT, FRAGMENT, ProfileFormat
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureBuilder, CaptureData
from layerscope.records.network import Network

_VERSION = re.compile(r"ArmNN v(\d[\d.]*)")
_LOADING = re.compile(r"Network loading time: (\d{1,9}\.?\d*) ms")


def _recognises(source: Source) -> bool:
    text = source.text_head
    signs = (OPENING, HEADING, *(EVENT, WORKLOAD_ROW) * ("_Execute" in text or "Wall clock time" in text))
    return any(sign.search(text) for sign in signs)


def _read(source: Source) -> CaptureData:
    text = source.text()
    fragment = not (OPENING.search(text) or HEADING.search(text))
    printed = (EVENT if fragment else OPENING).search(text)
    if fragment:
        profiles, whole = fragment_profiles(text, source.name) if printed else logged_profiles(text)[0], False
    else:
        profiles, whole = printed_profiles(text, source.name) if printed else logged_profiles(text)
    if not profiles and fragment:
        raise FormatError(
            f"{source.name} is part of an Arm NN profile, with no workload's wall-clock time in it. "
            "Give the whole profile."
        )
    if not profiles:
        cause = "has no inference in it" if whole else "is cut short before its first inference"
        fix = "Turn profiling on before the run, with events, not details only" if whole else "Copy it again"
        raise FormatError(f"{source.name} is an Arm NN profile that {cause}. {fix}.")
    profiles = _latest(profiles)
    version, loading = _VERSION.search(text), _LOADING.search(text)
    builder = CaptureBuilder()
    labels: dict[str, int] = {}
    for number, profile in enumerate(profiles):
        network = Network(
            id=number,
            name=source.stem if len(profiles) == 1 else f"{source.stem} {number + 1}",
            engine="armnn",
            engine_version=version[1] if version else None,
            load_ns=round(float(loading[1]) * 1e6) if loading and len(profiles) == 1 else None,
        )
        for item in profile_items(profile, network, labels):
            builder.add(item)
    if not whole:
        builder.add(FRAGMENT if fragment else CUT_SHORT)
    return builder.build("armnn-json" if printed else "armnn-text")


def _latest(profiles: list[ParsedProfile]) -> list[ParsedProfile]:
    """Drop repeated output. A profiler that is printed after each run repeats all the earlier runs."""
    fullest: dict[tuple[int, int | None], ParsedProfile] = {}
    for profile in profiles:
        first_run = int(profile.duration[0]), None if profile.start is None else int(profile.start[0])
        if first_run not in fullest or len(profile.workloads) >= len(fullest[first_run].workloads):
            fullest[first_run] = profile
    return list(fullest.values())


FORMAT = ProfileFormat(
    title="Arm NN IProfiler (JSON, text), also in an ExecuteNetwork log", recognises=_recognises, read=_read
)
