"""The settings that a search chooses among, and what they are called."""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from layerscope.analysis.tuning.result import Quantization, Settings
from layerscope.formats.wording import plural
from layerscope.measure.tuning.job import Job

QUANTIZATIONS = tuple(
    Quantization(mode=mode, per_channel=per_channel, signed=(mode == "dynamic") is usual_sign)
    for per_channel in (True, False)
    for usual_sign in (True, False)
    for mode in ("static", "dynamic")
)
"""The most promising first: unsigned activations and signed weights suit most CPUs' kernels."""

_LARGEST_BATCH = 64
_OPENVINO_READS = (".onnx", ".tflite")


@dataclass(frozen=True)
class _Option:
    key: str
    labels: Mapping[str, str]
    """The values to try besides the engine's default, each with its name in a table."""
    is_scheduling: bool = False
    """It changes when and where threads run, and never the outputs."""


_SPINNING = _Option("session.intra_op.allow_spinning", {"0": "no spin"}, is_scheduling=True)
_PINNING = _Option("ENABLE_CPU_PINNING", {"NO": "unpinned"}, is_scheduling=True)
_LEVELS = {"extended": "opt extended", "basic": "opt basic", "none": "opt none"}
_OPTIONS = {
    "onnxruntime": (_SPINNING, _Option("optimization", _LEVELS)),
    "openvino": (_Option("precision", {"f32": "f32"}), _PINNING),
    "litert": (_Option("kernels", {"builtin": "builtin"}),),
    "torch": (_Option("mode", {"inference_mode": "inference mode"}),),
}


def engines_for(model: Any, usual: str) -> list[str]:
    """The model's usual engine, and the other installed ones that read its file."""
    is_read = isinstance(model, Path) and model.suffix.lower() in _OPENVINO_READS
    return [usual, *(["openvino"] if is_read and importlib.util.find_spec("openvino") else [])]


def thread_counts(cores: int) -> list[int | None]:
    """The engine's default, the powers of two, and all cores with and without their second threads."""
    powers = (1 << each for each in range(cores.bit_length()))
    return [None, *sorted({*powers, max(cores // 2, 1), cores})]


def neighbours(settings: Settings, job: Job, *, batches: bool, streams: bool) -> Iterator[Settings]:
    """The settings that differ from these in one choice."""
    if batches and settings.batch < _LARGEST_BATCH:
        # Two steps ahead, since a batch of 2 often gains less than noise can hide.
        yield from (replace(settings, batch=min(settings.batch * each, _LARGEST_BATCH)) for each in (4, 2))
    for threads in job.threads:
        yield _consistent(replace(settings, threads=threads, streams=1))
        if streams and threads and job.cores // threads > 1:
            yield _consistent(replace(settings, threads=threads, streams=job.cores // threads))
    for option in _free_options(settings, job):
        others = {key: value for key, value in settings.options.items() if key != option.key}
        for options in (others, *(others | {option.key: value} for value in option.labels)):
            yield _consistent(replace(settings, options=options))


def arithmetic_of(settings: Settings) -> tuple[object, ...]:
    """Settings that are equal in this give the same outputs, up to rounding."""
    scheduling = {each.key for each in _OPTIONS.get(settings.engine, ()) if each.is_scheduling}
    options = sorted(each for each in settings.options.items() if each[0] not in scheduling)
    return settings.engine, settings.quantization, *options


def changes_in(settings: Settings, job: Job) -> list[str]:
    """In a word or two each, how the settings differ from their engine's defaults."""
    words = [_spell(settings.quantization)] if settings.quantization else []
    words += [plural(settings.threads, "thread")] if settings.threads else []
    for option in _free_options(settings, job):
        words += [option.labels[settings.options[option.key]]] if option.key in settings.options else []
    words += [f"batch {settings.batch}"] if settings.batch > 1 else []
    return words + ([f"{settings.streams} streams"] if settings.streams > 1 else [])


def label_of(settings: Settings, job: Job) -> str:
    return ", ".join([settings.engine, *changes_in(settings, job)])


def _free_options(settings: Settings, job: Job) -> list[_Option]:
    # ONNX Runtime's backend takes several spellings of "optimization".
    fixed = [key.lower().replace("optimis", "optimiz") for key in job.defaults_of(settings.engine).options]
    fixed = ["optimization" if key.endswith("optimization_level") else key for key in fixed]
    return [each for each in _OPTIONS.get(settings.engine, ()) if each.key.lower() not in fixed]


def _consistent(settings: Settings) -> Settings:
    # Otherwise all streams would be pinned to the same cores.
    if settings.engine == "openvino" and settings.streams > 1:
        return replace(settings, options=settings.options | {_PINNING.key: "NO"})
    if settings.threads == 1:  # There is no pool of threads to spin.
        return replace(settings, options={k: v for k, v in settings.options.items() if k != _SPINNING.key})
    return settings


def _spell(quantization: Quantization) -> str:
    words = f"{quantization.mode} {'int8' if quantization.signed else 'uint8'}"
    words += "" if quantization.per_channel else " per-tensor"
    return words + (f", {len(quantization.float_layers):,} float" if quantization.float_layers else "")
