"""Creates ONNX Runtime sessions from our options, and turns the engine's failures into clear errors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from layerscope.engine import InputSpec, LoadOptions, Network
from layerscope.errors import ModelError, UsageError
from layerscope.extras import require
from layerscope.formats.models.onnx import OnnxGraph, declared_size
from layerscope.formats.profiles.onnxruntime.events import RESOLUTION_NS
from layerscope.graph import index_limits

_SUFFIX = "ExecutionProvider"
CPU = "CPUExecutionProvider"
_ASYNCHRONOUS = ("CUDA", "ROCM", "Dml", "WebGpu", "Tensorrt", "NvTensorRT", "MIGraphX")
LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_SYNONYMS = {
    "providers": "provider",
    "optimisation": "optimization",
    "optimization_level": "optimization",
    "optimisation_level": "optimization",
    "graph_optimization_level": "optimization",
}
_CONFIG_PREFIXES = ("session.", "optimization.", "ep.", "mlas.")
FATAL_ONLY = 4
_PLAIN_TYPE = re.compile("u?int(8|16|32|64)|float(16|32|64)|bool|object")
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_ENGINE_PREAMBLE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S*/\S+\.(?:cc|h):\d+ (?:[^(\n]*\([^\n]*?\)(?: const)? )?"
)
_PLAIN_SCRIPT = """
import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {setup.threads} or 0
options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
for key, value in {setup.config!r}.items():
    options.add_session_config_entry(key, value)
session = ort.InferenceSession({model!r}, options, {setup.providers!r}, {options!r})
def run(inputs):
    session.run(None, inputs)
"""


def engine() -> Any:
    return require("onnxruntime", "onnx")


def engine_release() -> tuple[int, ...]:
    return parse_release(engine().__version__)


def parse_release(version: str) -> tuple[int, ...]:
    """The major and minor numbers."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def describe_session(session: Any) -> Network:
    """The engine's default thread count depends on its environment, so only a profile can show it."""
    on_gpu = any(name.startswith(_ASYNCHRONOUS) for name in session.get_providers())
    note = "A layer on the GPU shows its time on the host, which may be only the time to queue its work."
    return Network(
        name=session.get_modelmeta().graph_name or "model",
        engine="onnxruntime",
        engine_version=engine().__version__,
        threads=session.get_session_options().intra_op_num_threads or None,
        resolution_ns=RESOLUTION_NS,
        notes=(note,) if on_gpu else (),
    )


def element_type(engine_type: str) -> str:
    """NumPy's name for the elements of a type such as `tensor(float)`."""
    element = engine_type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(element, element)


def input_specs(session: Any, graph: OnnxGraph | None) -> list[InputSpec]:
    limits, specs = index_limits(graph) if graph else {}, []
    for each in session.get_inputs():
        # Once onnx is imported, `np.dtype` accepts types such as bfloat16, which the engine refuses.
        if not _PLAIN_TYPE.fullmatch(dtype := element_type(each.type)):
            raise ModelError(
                f"The input '{each.name}' is a {each.type}, which cannot be generated. "
                "Profile a program that runs the model instead: layerscope record -- python app.py"
            )
        # The engine shows an unknown rank as it does a scalar.
        is_unranked = graph and graph.declared_shapes[each.name] is None
        shape = None if is_unranked else tuple(map(declared_size, each.shape))
        specs.append(
            InputSpec(name=each.name, dtype=np.dtype(dtype), shape=shape, index_limit=limits.get(each.name))
        )
    return specs


def engine_reason(error: Exception) -> str:
    """The engine's message, without the C++ places and signatures in it."""
    return " ".join(_ENGINE_PREAMBLE.sub("", str(error)).split())


@dataclass(frozen=True, kw_only=True)
class SessionSetup:
    providers: tuple[str, ...] = (CPU,)
    provider_options: Mapping[str, str] = field(default_factory=dict)
    """For the first provider."""
    level: str = "all"
    threads: int | None = None
    config: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: LoadOptions) -> Self:
        options = {_SYNONYMS.get(key.lower(), key): value for key, value in given.options.items()}
        providers = tuple(_provider(name.strip()) for name in options.pop("provider", CPU).split(","))
        level = _level(options.pop("optimization", "all"))
        for key in options:
            if not key.startswith(("provider.", *_CONFIG_PREFIXES)):
                raise UsageError(
                    f"ONNX Runtime has no option '{key}'. Use provider, provider.KEY, optimization, "
                    "or a session configuration key such as session.intra_op.allow_spinning."
                )
        return cls(
            providers=providers,
            provider_options={
                k.removeprefix("provider."): v for k, v in options.items() if k.startswith("provider.")
            },
            level=level,
            threads=given.threads,
            config={key: value for key, value in options.items() if key.startswith(_CONFIG_PREFIXES)},
        )

    def session_options(self) -> Any:
        ort = engine()
        options = ort.SessionOptions()
        # Its failures reach the user as our one message, so its own log would only repeat them.
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = self.threads or 0
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[self.level])
        for key, value in self.config.items():
            options.add_session_config_entry(key, value)
        return options

    def plain_script(self, model: Path) -> str:
        return _PLAIN_SCRIPT.format(
            setup=self, model=str(model), level=LEVELS[self.level], options=self._options_by_provider
        )

    @property
    def _options_by_provider(self) -> list[dict[str, str]]:
        return [dict(self.provider_options), *({} for _ in self.providers[1:])]

    def open(self, model: Path | bytes, options: Any) -> Any:
        try:
            session = engine().InferenceSession(
                str(model) if isinstance(model, Path) else model,
                options,
                list(self.providers),
                self._options_by_provider,
                enable_fallback=False,
            )
        except Exception as error:
            raise _load_failure(model, error) from error
        session.disable_fallback()
        if missing := [name for name in self.providers if name not in session.get_providers()]:
            raise ModelError(
                f"{missing[0]} could not start, and the model would run on the CPU instead. "
                "Install the libraries that it needs, or choose another with --option provider=NAME."
            )
        return session


def _provider(name: str) -> str:
    available: list[str] = engine().get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.removesuffix(_SUFFIX).lower()):
            return provider
    known = (f"{name}{_SUFFIX}".lower(), name.lower())
    if any(provider.lower() in known for provider in engine().get_all_providers()):
        cause = f"This build of ONNX Runtime lacks the provider '{name}'. Install a build that has it, or use"
    else:
        cause = f"ONNX Runtime has no provider '{name}'. Use"
    raise UsageError(f"{cause} one of: {', '.join(available)}.")


def _level(text: str) -> str:
    spellings = {
        "disable": "none",
        "disabled": "none",
        "0": "none",
        "1": "basic",
        "2": "extended",
        "99": "all",
    }
    spellings |= {name: name for name in LEVELS} | {theirs.lower(): ours for ours, theirs in LEVELS.items()}
    if text.lower() not in spellings:
        raise UsageError(f"There is no optimization level '{text}'. Use one of: {', '.join(LEVELS)}.")
    return spellings[text.lower()]


def _load_failure(model: Path | bytes, error: Exception) -> ModelError:
    name, reason = model if isinstance(model, Path) else "the model", engine_reason(error)
    if "INVALID_PROTOBUF" in str(error) or re.search(
        "does not have a graph|No graph was found|No opset|Missing opset", reason
    ):
        # Every ONNX file starts with field 1, its IR version.
        if isinstance(model, Path) and _first_byte(model) == b"\x08":
            return ModelError(f"{name} is cut short or damaged. Download or export the model again.")
        return ModelError(
            f"{name} is not an ONNX model. Export the model to ONNX, or name its own engine with --engine."
        )
    if re.search(r"[Ee]xternal|file_size|No such file", reason):
        fix = "Its weights are in a separate file: keep that whole, beside the model, under its own name."
    elif re.search("IR version|[Oo]pset", reason):
        fix = "Upgrade onnxruntime, or export the model for an older opset."
    else:
        fix = "Export it again with operators and types that this ONNX Runtime supports."
    return ModelError(f"ONNX Runtime cannot load {name}: {reason}\n{fix}")


def _first_byte(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(1)
