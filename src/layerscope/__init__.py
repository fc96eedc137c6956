"""Where a neural network's inference time goes, layer by layer, on any engine."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.api.capture import Capture, Summary, load
    from layerscope.api.diff import diff
    from layerscope.api.profile import profile
    from layerscope.api.run import run
    from layerscope.api.runtime import Runtime
    from layerscope.api.tune import tune
    from layerscope.armnn.client.connect import Connect
    from layerscope.errors import LayerscopeError
    from layerscope.profiler.instruments import Instrument
    from layerscope.profiler.profiler import Profiler
    from layerscope.recorder import counter, gauge, scope
    from layerscope.records.directory import CounterDirectory
    from layerscope.runtime.backend import Backend
    from layerscope.runtime.backend_model import BackendModel
    from layerscope.runtime.call_log import LayerCall
    from layerscope.runtime.registry import BackendRegistry
    from layerscope.service.backend_profiling import BackendProfiling

# Names load on first use, so that importing us never imports NumPy before a program has configured it.
_HOMES = {
    "Backend": "runtime.backend",
    "BackendModel": "runtime.backend_model",
    "BackendProfiling": "service.backend_profiling",
    "BackendRegistry": "runtime.registry",
    "Capture": "api.capture",
    "Connect": "armnn.client.connect",
    "CounterDirectory": "records.directory",
    "Instrument": "profiler.instruments",
    "LayerCall": "runtime.call_log",
    "LayerscopeError": "errors",
    "Profiler": "profiler.profiler",
    "Runtime": "api.runtime",
    "Summary": "api.capture",
    "counter": "recorder",
    "diff": "api.diff",
    "gauge": "recorder",
    "load": "api.capture",
    "profile": "api.profile",
    "run": "api.run",
    "scope": "recorder",
    "tune": "api.tune",
}

__all__ = [
    "Backend",
    "BackendModel",
    "BackendProfiling",
    "BackendRegistry",
    "Capture",
    "Connect",
    "CounterDirectory",
    "Instrument",
    "LayerCall",
    "LayerscopeError",
    "Profiler",
    "Runtime",
    "Summary",
    "counter",
    "diff",
    "gauge",
    "load",
    "profile",
    "run",
    "scope",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from layerscope.unmocked import unmocked

    with unmocked():
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
