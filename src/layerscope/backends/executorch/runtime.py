"""ExecuTorch's Python runtime, and the one thread pool that it has for the whole process."""

import gc
import re
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

from layerscope.engine import Network, filtering_stderr
from layerscope.errors import UsageError
from layerscope.extras import require

ENGINE = "executorch"
BINDINGS = "executorch.extension.pybindings.portable_lib"

_CHATTER = re.compile(
    rb"(?m)^(\[(cpuinfo_utils|threadpool|program)\.cpp:|Failed to load .*torchao|W\d+ .*_pytree).*\n"
)


def quietly() -> AbstractContextManager[None]:
    """The runtime logs how it counts cores and which optional libraries it lacks."""
    return filtering_stderr(_CHATTER)


def runtime() -> Any:
    return require("executorch.runtime", ENGINE)


def describe_engine(name: str) -> Network:
    threads = require(BINDINGS, ENGINE)._threadpool_get_thread_count()
    return Network(name=name, engine=ENGINE, engine_version=version("executorch"), threads=threads)


def set_threads(threads: int) -> None:
    bindings = require(BINDINGS, ENGINE)
    if (current := bindings._threadpool_get_thread_count()) == threads:
        return
    # A loaded method keeps a pointer to the pool, and would crash once that was replaced.
    gc.collect()
    if any(type(each) is runtime().Method for each in gc.get_objects()):
        raise UsageError(
            f"ExecuTorch has one thread pool, and a model in this process is using its {current} threads. "
            "Free that model first, or measure in another process with: layerscope run"
        )
    bindings._unsafe_reset_threadpool(threads)
