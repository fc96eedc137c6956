"""The line that ncnn prints for each layer call when it is built with NCNN_BENCHMARK."""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from math import prod

import numpy as np

from layerscope.formats.averaged import averaged_network
from layerscope.formats.profiles import CUT_SHORT, ProfileFormat
from layerscope.formats.source import Source
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.network import Layer, LayerAverage, Network, Tensor
from layerscope.records.steadiness import count_warmup

_TIME = re.compile(
    r"(?m)\s(?P<time>\d{1,9}[.,]\d\d)(?P<unit>ms|us)\s+\|"
    # Programs log their own timings in similar lines, but with other words after the bar.
    r"[ \t]*+(?P<details>(?:\[[\d ]|->|feature_map|[|,;]).*|$)"
)
_TYPE_AND_NAME = re.compile(r"(?<![\w.])([A-Za-z][\w.]*)\s+(\S+)\s*$")
_RESULT = re.compile(r"(?<!\S)(\S+)\s+min =\s*[\d.]+\s+max =\s*[\d.]+\s+avg =\s*(\d{1,9}\.\d\d)")
_SETTING = re.compile(r"\b(loop_count|num_threads) = (\d{1,9})")
_SHAPES = re.compile(r"\[([\d, ]{1,60})\*(\d{1,3})\]\s*->\s*\[([\d, ]{1,60})\*(\d{1,3})\]")
_PARAMETER = re.compile(r"(kernel|stride): *(\d{1,5}(?: x \d{1,5})+)")
_LONGEST_START = 1000
_CPU_RESOLUTION_NS = 10_000
_INSERTED = "splitncnn_"

_Key = tuple[str, str]
"""A layer's type and name."""


@dataclass
class _Model:
    layers: dict[_Key, tuple[Layer, int | None]] = field(default_factory=dict)
    """With their MACs."""
    runs: list[dict[_Key, list[float]]] = field(default_factory=list)
    settings: dict[str, int] = field(default_factory=dict)
    name: str | None = None
    run_ns: float | None = None

    def add(self, key: _Key, time: re.Match[str]) -> None:
        """Nothing marks a run, so a new one starts whenever the first layer runs again."""
        on_gpu = time["unit"] == "us"
        if key not in self.layers:
            self.layers[key] = _describe(*key, on_gpu, time["details"])
        if key == next(iter(self.layers)):
            self.runs.append(defaultdict(list))
        self.runs[-1][key].append(float(time["time"].replace(",", ".")) * (1e3 if on_gpu else 1e6))


def _layer_call(line: str) -> tuple[_Key, re.Match[str]] | None:
    if not (time := _TIME.search(line)):
        return None
    start = _TYPE_AND_NAME.search(line[: time.start()].rstrip()[-_LONGEST_START:])
    return ((start[1], start[2]), time) if start else None


def _recognises(source: Source) -> bool:
    text = source.text_head
    return "|" in text and bool(_TIME.search(text)) and any(map(_layer_call, text.split("\n")))


def _read(source: Source) -> CaptureData:
    models, settings = [_Model()], {}
    for line in source.text().split("\n"):
        if call := _layer_call(line):
            models[-1].add(*call)
        elif setting := _SETTING.search(line):
            settings[setting[1]] = int(setting[2])
        elif " avg =" in line and (result := _RESULT.search(line)):
            # benchncnn ends each model with its name and the times of whole runs.
            models[-1].name, models[-1].run_ns = result[1], float(result[2]) * 1e6
            models[-1].settings = dict(settings)
            models.append(_Model())
    items: list[Item] = []
    for number, model in enumerate(each for each in models if each.runs):
        cut = not model.name and ("loop_count" in settings or _ends_inside_a_run(model))
        if _ends_inside_a_run(model):
            model.runs.pop()
        items += [*_network(number, model, source.stem), *[CUT_SHORT] * cut]
    return build_capture("ncnn", items)


def _ends_inside_a_run(model: _Model) -> bool:
    return len(model.runs) > 1 and len(model.runs[-1]) < min(map(len, model.runs[:-1]))


def _network(number: int, model: _Model, stem: str) -> tuple[Item, ...]:
    runs, notes = model.runs, []
    if warmup := max(len(runs) - (model.settings.get("loop_count") or len(runs)), 0):
        runs = runs[warmup:]
        notes.append(f"As in benchncnn's own figures, {plural(warmup, 'warm-up run')} were left out.")
    elif cold := count_warmup(np.array([sum(map(sum, run.values())) for run in runs])):
        notes.append(
            f"The means include a slow start of {plural(cold, 'run')}. The JSON and CSV have medians."
        )
    rows = []
    for key, (layer, macs) in model.layers.items():
        calls = [run.get(key, []) for run in runs]
        times, count = [sum(each) for each in calls], sum(map(len, calls)) / len(runs)
        average = LayerAverage(
            mean_ns=statistics.fmean(times),
            median_ns=statistics.median(times),
            calls=count,
            macs=macs and macs * count,
        )
        rows.append((layer, average))
    on_cpu = all(layer.backend == "CPU" for layer, _ in rows)
    network = Network(
        id=number,
        name=model.name or stem,
        engine="ncnn",
        threads=model.settings.get("num_threads") or None,
        resolution_ns=_CPU_RESOLUTION_NS if on_cpu else None,
        notes=tuple(notes),
    )
    # Without loop_count, the runs behind benchncnn's mean cannot be told from its warm-up.
    return averaged_network(
        network, rows, len(runs), model.run_ns if "loop_count" in model.settings else None
    )


def _describe(op: str, name: str, on_gpu: bool, details: str) -> tuple[Layer, int | None]:
    parameters = dict(_PARAMETER.findall(details))
    found = _SHAPES.search(details)
    source, result = (_shape(found[1], found[2]), _shape(found[3], found[4])) if found else ((), ())
    macs = None
    if op == "Convolution" and "kernel" in parameters and len(source) == len(result) == 3:
        macs = prod(map(int, parameters["kernel"].split(" x "))) * source[0] * prod(result)
    layer = Layer(
        name=name,
        op=op,
        backend="Vulkan" if on_gpu else "CPU",
        sources=() if name.startswith(_INSERTED) else (name,),
        inputs=(Tensor(shape=source),) if source else (),
        outputs=(Tensor(shape=result),) if result else (),
        parameters=parameters,
    )
    return layer, macs


def _shape(sizes: str, packed: str) -> tuple[int, ...]:
    """ncnn prints the innermost size first, and the outermost in packs of several elements."""
    outermost, *rest = [int(size) for size in reversed(re.findall(r"\d{1,9}", sizes))] or [0]
    return (outermost * int(packed), *rest)


FORMAT = ProfileFormat(title="ncnn built with NCNN_BENCHMARK", recognises=_recognises, read=_read)
