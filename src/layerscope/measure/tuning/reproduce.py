"""The few lines of Python that run a model with given settings."""

from collections.abc import Callable
from pathlib import Path

from layerscope.analysis.tuning.result import Settings
from layerscope.backends.onnxruntime.sessions import CPU, LEVELS, SessionSetup
from layerscope.runtime.backend import LoadOptions


def running_code(settings: Settings, model: Path | None) -> list[str]:
    """`model` is None for an object, which the code calls `model`."""
    source = "model" if model is None else repr(str(model))
    lines = _WRITERS.get(settings.engine, _any_engine)(settings, source)
    if settings.batch > 1:
        lines.append(f"# Join {settings.batch} samples along the first axis for each call.")
    if settings.streams > 1:
        lines.append(f"# Run {settings.streams} such processes at once.")
    return lines


def _onnxruntime(settings: Settings, source: str) -> list[str]:
    setup = SessionSetup.parse(LoadOptions(threads=settings.threads, options=settings.options))
    lines = ["import onnxruntime as ort", "options = ort.SessionOptions()"]
    if setup.threads:
        lines.append(f"options.intra_op_num_threads = {setup.threads}")
    if setup.level != "all":
        lines.append(f"options.graph_optimization_level = ort.GraphOptimizationLevel.{LEVELS[setup.level]}")
    lines += [f"options.add_session_config_entry({key!r}, {value!r})" for key, value in setup.config.items()]
    providers: list[object] = list(setup.providers or (CPU,))
    if setup.provider_options:
        providers[0] = (providers[0], dict(setup.provider_options))
    return [
        *lines,
        f"session = ort.InferenceSession({source}, options, {providers!r})",
        "outputs = session.run(None, inputs)",
    ]


def _openvino(settings: Settings, source: str) -> list[str]:
    names = {"PRECISION": "INFERENCE_PRECISION_HINT"}
    config = {names.get(key.upper(), key.upper()): value for key, value in settings.options.items()}
    device = config.pop("DEVICE", "CPU").upper()
    if settings.threads:
        config["INFERENCE_NUM_THREADS"] = str(settings.threads)
    return [
        "import openvino as ov",
        f"compiled = ov.Core().compile_model({source}, {device!r}, {config!r})",
        "request = compiled.create_infer_request()",
        "outputs = request.infer(inputs)",
    ]


def _litert(settings: Settings, source: str) -> list[str]:
    arguments = f"{source}, num_threads={settings.threads or 1}"
    if settings.options.get("kernels", "").lower() == "builtin":
        arguments += ", experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    return [
        "from ai_edge_litert import interpreter as litert",
        f"interpreter = litert.Interpreter({arguments})",
        "interpreter.allocate_tensors()",
    ]


def _torch(settings: Settings, source: str) -> list[str]:
    return [
        "import torch",
        *([f"torch.set_num_threads({settings.threads})"] if settings.threads else []),
        f"with torch.{settings.options.get('mode', 'no_grad').lower()}():",
        "    outputs = model(*inputs)",
    ]


def _any_engine(settings: Settings, source: str) -> list[str]:
    arguments = f"engine={settings.engine!r}, threads={settings.threads}, options={settings.options!r}"
    return [
        "import layerscope as ls",
        "with ls.Runtime() as runtime:",
        f"    outputs = runtime.load({source}, {arguments}).run(inputs)",
    ]


_WRITERS: dict[str, Callable[[Settings, str], list[str]]] = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "litert": _litert,
    "torch": _torch,
}
