"""Plain runs, through the same Python API that programs use."""

import re
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from layerscope.backends.litert.settings import Settings
from layerscope.engine import filtering_stderr
from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.formats.models.tflite import Signature

Arrays = dict[str, NDArray[Any]]

_CHATTER = re.compile(rb"^(INFO|WARNING): .*\n?", re.MULTILINE)
_UNRESOLVED = re.compile(r"unresolved custom op: (\S+?)\.?(\s|See|$)")


def quietly() -> AbstractContextManager[None]:
    """LiteRT logs a dozen lines for each model, and has no switch for that."""
    return filtering_stderr(_CHATTER)


class PlainModel:
    def __init__(self, content: bytes, signature: Signature, settings: Settings) -> None:
        self._signature, self._settings = signature, settings
        self._shapes: dict[str, tuple[int, ...]] = {}
        try:
            with quietly():
                self.interpreter = _allocated_interpreter(content, settings)
        except (RuntimeError, ValueError) as error:
            raise self._cannot_load(error) from error
        # Only a runner reaches a subgraph other than the first.
        self._runner = self.interpreter.get_signature_runner(signature.key) if signature.subgraph else None

    def run(self, inputs: Arrays) -> Arrays:
        interpreter, signature = self.interpreter, self._signature
        try:
            if self._runner:
                return self._runner(**inputs)  # type: ignore[no-any-return]
            for name, array in inputs.items():
                if array.shape != self._shapes.get(name):
                    self._resize(inputs)
                interpreter.set_tensor(signature.inputs[name], array)
            interpreter.invoke()
            return {name: interpreter.get_tensor(tensor) for name, tensor in signature.outputs.items()}
        except (RuntimeError, ValueError) as error:
            raise ModelError(_reason(error)) from error

    def shapes_as_run(self, subgraph: int) -> dict[str, tuple[int, ...]]:
        """By tensor, the shapes of the last run. A delegate leaves them stale."""
        details = self.interpreter.get_tensor_details(subgraph)
        return {str(each["index"]): tuple(each["shape"].tolist()) for each in details}

    def _resize(self, inputs: Arrays) -> None:
        self._shapes = {}
        for name, array in inputs.items():
            self.interpreter.resize_tensor_input(self._signature.inputs[name], array.shape)
        self.interpreter.allocate_tensors()
        self._shapes = {name: array.shape for name, array in inputs.items()}

    def _cannot_load(self, error: Exception) -> ModelError:
        if not (custom := _UNRESOLVED.search(str(error))):
            return ModelError(f"LiteRT cannot load the model: {_reason(error)}\nConvert the model again.")
        fix = "Convert the model without it, or time the program that supplies it with: layerscope record"
        if self._settings.builtin:
            fix = f"XNNPACK may have it: leave out --option kernels=builtin. Otherwise: {fix.lower()}"
        return ModelError(f"The model needs the custom operator {custom[1]}, which LiteRT lacks. {fix}")


def _allocated_interpreter(content: bytes, settings: Settings) -> Any:
    api = require("ai_edge_litert.interpreter", "litert")
    kinds = api.OpResolverType
    create = partial(
        api.Interpreter,
        model_content=content,
        num_threads=settings.threads,
        experimental_op_resolver_type=kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        if settings.builtin
        else kinds.AUTO,
    )
    interpreter = create()
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        shapes = (each["shape_signature"] for each in interpreter.get_input_details())
        if _UNRESOLVED.search(str(error)) or not any((shape < 0).any() for shape in shapes):
            raise
        # Open sizes are stored as 1, which the model need not accept. The first run sets the real ones.
        return create()
    return interpreter


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())
