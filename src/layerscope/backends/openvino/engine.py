"""OpenVINO's settings, types and errors in our terms."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from layerscope.engine import LoadOptions
from layerscope.errors import ModelError, UsageError
from layerscope.extras import require

ENGINE = "openvino"
PROFILING = "PERF_COUNT"

_PRECISION = "INFERENCE_PRECISION_HINT"
_THREADS = "INFERENCE_NUM_THREADS"
_PRECISIONS = ("f32", "bf16", "f16")
_CHOOSE_KERNELS = ("EXECUTION_MODE_HINT", "DYNAMIC_QUANTIZATION_GROUP_SIZE")
_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


@dataclass(frozen=True)
class Target:
    """A device, and the properties to compile for it with."""

    core: Any
    device: str
    properties: dict[str, str]

    def with_precision(self, precision: str) -> "Target":
        return Target(self.core, self.device, self.properties | {_PRECISION: precision})

    def compile(self, model: Any, *, profiled: bool) -> Any:
        try:
            return self.core.compile_model(model, self.device, {**self.properties, PROFILING: profiled})
        except RuntimeError as error:
            raise ModelError(
                f"OpenVINO cannot compile the model for {self.device}: {reason(error)}\n"
                "Check the --option values, or try another engine."
            ) from error


@functools.cache
def shared_core() -> Any:
    """Return the one shared Core, which is never freed.

    Each Core's CPU plug-in installs a signal stack, and puts the one before back when it goes. Freed out
    of order, two leave an unmapped stack installed, and the process's next signal is a segmentation fault.
    """
    return require("openvino", "openvino").Core()


def choose_target(core: Any, options: LoadOptions) -> Target:
    given = dict(options.options)
    device = given.pop("device", "CPU").upper()
    # Listing devices starts every plug-in, which the CPU has no need of.
    if device != "CPU" and device not in (available := core.available_devices):
        raise UsageError(f"OpenVINO has no device '{device}' here. Choose from: {', '.join(available)}.")
    properties = {}
    if (precision := given.pop("precision", None)) is not None:
        if precision.lower() not in _PRECISIONS:
            raise UsageError(f"There is no precision '{precision}'. Choose from: {', '.join(_PRECISIONS)}.")
        properties[_PRECISION] = precision.lower()
    supported = core.get_property(device, "SUPPORTED_PROPERTIES")
    writable = sorted(key for key, access in supported.items() if "W" in access and key != PROFILING)
    for key, value in given.items():
        if key.upper() not in writable:
            raise UsageError(
                f"OpenVINO has no option '{key}'. Use device, precision or a property of {device}: "
                f"{', '.join(writable)}."
            )
        properties[key.upper()] = value
    if options.threads is not None:
        if _THREADS not in writable:
            raise UsageError(f"OpenVINO's {device} has no thread count. Leave out --threads.")
        properties[_THREADS] = str(options.threads)
    return Target(core, device, properties)


def describe_compiled(compiled: Any, device: str, properties: dict[str, str]) -> dict[str, Any]:
    """The fields of a Network that tell what OpenVINO chose, which need not be what was asked for."""
    settings, notes = {"device": device}, []
    if precision := _chosen(compiled, device, _PRECISION):
        settings["precision"] = used = precision.get_type_name()
        asked = properties.get(_PRECISION)
        if asked is None and used in _PRECISIONS[1:]:
            notes.append(f"OpenVINO chose {used} on this machine. For full precision: --option precision=f32")
        elif asked not in (None, used):
            notes.append(f"{device} has no {asked} on this machine, so OpenVINO runs the model in {used}.")
    if device != "CPU":
        notes.append(
            f"Layer times on {device} are read as if they were the CPU's, which is all that is tested."
        )
    settings |= {key: value for key, value in properties.items() if key not in (_PRECISION, _THREADS)}
    return {
        "settings": settings,
        "threads": _chosen(compiled, device, _THREADS) or None,
        "notes": tuple(notes),
    }


def options_like(compiled: Any, settings: dict[str, str]) -> dict[str, str]:
    """The --option values with which `run` gets the same kernels as this model on the CPU."""
    options = {"precision": settings["precision"]} if settings.get("precision") in _PRECISIONS else {}
    for key in _CHOOSE_KERNELS:
        if (value := _chosen(compiled, "CPU", key)) is not None:
            options[key] = str(value).rpartition(".")[2]  # A number, or a member of an enumeration.
    return options


def _chosen(compiled: Any, device: str, key: str) -> Any:
    supported = compiled.get_property("SUPPORTED_PROPERTIES")
    if key in supported:
        return compiled.get_property(key)
    # AUTO keeps the properties of the device that it picked.
    picked = compiled.get_property("DEVICE_PROPERTIES") if "DEVICE_PROPERTIES" in supported else {}
    return picked.get(device, {}).get(key)


def engine_version(openvino: Any) -> str:
    return str(openvino.__version__).partition("-")[0]


def reason(error: Exception) -> str:
    """The engine's message, without the trail of its own source files."""
    return " ".join(_SOURCE_LOCATION.sub("", str(error)).split())
