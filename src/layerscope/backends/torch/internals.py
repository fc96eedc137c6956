"""The private parts of PyTorch that this backend needs. Any release may move or change them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from pkgutil import resolve_name

import torch

from layerscope.engine import LoadOptions, try_in_subprocess
from layerscope.errors import ModelError

TESTED_VERSION = "2.13.0"

_SAFE_VERSIONS = ("2.6.0", TESTED_VERSION)
"""The backend's tests have run on these. Any other is first tried in a process that may crash."""

_NEEDED = (
    "torch:_C._InferenceMode",
    "torch:_C._TorchDispatchModeKey.FAKE",
    "torch:_C._current_graph_task_id",
    "torch:_C._get_dispatch_mode",
    "torch:_C._get_tracing_state",
    "torch:_C._set_grad_enabled",
    "torch:_C._dynamo.eval_frame.get_eval_frame_callback",
    "torch:_C._profiler._EventType",
    "torch:_C._profiler._RecordFunctionFast",
    "torch:_ops.OpOverload",
    "torch:autograd._profiler_enabled",
    "torch:autograd.profiler._is_profiler_enabled",
    "torch:autograd.profiler.profile._prepare_trace",
    "torch:autograd.profiler.profile._start_trace",
    "torch:compiler.is_compiling",
    "torch:compiler.is_dynamo_compiling",
    "torch.utils._pytree:tree_leaves",
    "torch.utils._pytree:tree_map",
)


def check_internals() -> None:
    """Call this before anything is patched: a hook that lacked one would fail in the program's own calls."""
    for name in _NEEDED:
        try:
            resolve_name(name)
        except (AttributeError, ImportError) as error:
            raise _unsupported(f"it has no {name.replace(':', '.')}") from error
    is_safe = torch.__version__.partition("+")[0] in _SAFE_VERSIONS
    if not is_safe and (failure := try_in_subprocess(try_internals, Path(torch._C.__file__))):
        raise _unsupported(failure)


def try_internals() -> None:
    """Run in a child process: profile a module with buffers and submodules in each mode, and restore it."""
    from layerscope.backends.torch.executable import load

    for mode in ("no_grad", "inference_mode"):
        module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        with closing(load(module, LoadOptions(options={"mode": mode}))) as model:
            for _ in range(2):  # The first run also follows tensors, which uses other internals.
                model.run_profiled(model.bind(torch.ones(2, 2)))
            model.collect(force=True)
            if not model.network.layers:
                raise ModelError("its profiler recorded no operator of a known module")


@contextmanager
def using_internals() -> Iterator[None]:
    """Report errors from changed PyTorch internals.

    With a tested release they are our own bugs, and propagate unchanged.
    """
    try:
        yield
    except (AttributeError, TypeError) as error:
        if torch.__version__.partition("+")[0] == TESTED_VERSION:
            raise
        raise _unsupported(f"its profiler's interface differs ({error})") from error


def _unsupported(cause: str) -> ModelError:
    return ModelError(
        f"PyTorch {torch.__version__} cannot be profiled: {cause}. Install torch=={TESTED_VERSION}."
    )
