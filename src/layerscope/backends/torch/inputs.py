"""A module's arguments: the user's own, the example that came with it, or generated ones."""

import inspect
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from layerscope.backends.torch.places import class_name, uncompiled
from layerscope.engine import InputRequest, Inputs, InputSpec, generate_inputs, read_inputs
from layerscope.graph import Tensor

_NUMBERS: dict[str, np.dtype[Any]] = {
    "int": np.dtype("int64"),
    "float": np.dtype("float32"),
    "bool": np.dtype("bool"),
}
_WHOLE_NUMBERS = re.compile(r"(^|_)(ids?|idx|indices|tokens?|lengths?)$|^attention_mask$")


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


class Parameter(NamedTuple):
    name: str
    required: bool = True
    kind: str = ""
    """The name of its declared type."""


def as_arguments(given: Any) -> Arguments:
    """A mapping is keyword arguments, a tuple or list positional ones, and anything else the only one."""
    if isinstance(given, Arguments):
        return given
    if isinstance(given, Mapping):
        return Arguments((), dict(given))
    return Arguments(tuple(given) if isinstance(given, list | tuple) else (given,), {})


def describe_arguments(arguments: Arguments, parameters: list[Parameter]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(name=name, dtype=str(leaf.dtype).removeprefix("torch."), shape=_shape(leaf))
        for name, value in _by_name(arguments, parameters).items()
        for leaf in tree_leaves(value)
        if isinstance(leaf, torch.Tensor)
    )


def parameters_of(module: Any) -> list[Parameter]:
    forward = getattr(uncompiled(module), "forward", None)
    if schema := getattr(forward, "schema", None):
        return [Parameter(a.name, not a.has_default_value(), str(a.type)) for a in schema.arguments[1:]]
    try:
        declared = inspect.signature(forward).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return []
    return [
        Parameter(
            each.name, each.default is each.empty, getattr(each.annotation, "__name__", each.annotation)
        )
        for each in declared
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


class Feeder:
    def __init__(self, module: Any, example: Arguments | None) -> None:
        self._module = module
        self._parameters = parameters_of(module)
        weights = [each for each in module.parameters() if each.is_floating_point()]
        self.device = weights[0].device if weights else torch.device("cpu")
        self._float = weights[0].dtype if weights else torch.float32
        self._example: Arguments | None = None
        self._example = None if example is None else self.bind(example)
        self.specs = self._specs(set())

    def bind(self, given: Any) -> Arguments:
        """Copies, since a module may change its inputs in place. Arrays become tensors."""
        arguments = as_arguments(given)
        if self._example:
            values, examples = (_by_name(each, self._parameters) for each in (arguments, self._example))
            arguments = self._arranged(examples | values) if values.keys() == examples.keys() else arguments
        return Arguments(*tree_map(self._copy, (tuple(arguments.args), dict(arguments.kwargs))))

    def choices(self, request: InputRequest) -> Iterator[Inputs]:
        if request.given is None and not (request.shapes or request.dims) and self._example:
            yield self._offer(self._example)
        elif isinstance(request.given, str | os.PathLike | None) or request.shapes or request.dims:
            yield from self._generated(replace(request, given=self._named(request.given)))
        else:
            yield self._offer(self.bind(request.given))

    def _named(self, given: Any) -> dict[str, Any]:
        given = read_inputs(given)
        return {} if given is None else _by_name(as_arguments(given), self._parameters)

    def _generated(self, request: InputRequest) -> Iterator[Inputs]:
        named = {*request.shapes, *request.given}
        self.specs = self._specs(named)
        examples = _by_name(self._example, self._parameters) if self._example else {}
        request, kept = self._like_the_example(request, named, examples)
        for inputs in generate_inputs(self.specs, request):
            values = {
                name: self._value(name, array, examples.get(name))
                for name, array in inputs.values.items()
                if name not in kept
            }
            guessed = not examples and not named.issuperset(values)
            notes = ("A module does not declare its inputs: these are a guess.",) if guessed else ()
            yield self._offer(self._arranged(examples | values), notes + inputs.notes)

    def _offer(self, arguments: Arguments, notes: tuple[str, ...] = ()) -> Inputs:
        return Inputs(values=arguments, tensors=describe_arguments(arguments, self._parameters), notes=notes)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            return torch.tensor(np.array(value), dtype=self._float if value.dtype.kind == "f" else None).to(
                self.device
            )
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    def _value(self, name: str, array: Any, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return torch.tensor(array).to(example)
        kinds = {each.name: each.kind for each in self._parameters}
        return array.item() if example is not None or kinds.get(name) in _NUMBERS else self._copy(array)

    def _arranged(self, values: dict[str, Any]) -> Arguments:
        """An exported program takes its arguments only in the way that its example gave them."""
        count = len(self._example.args) if self._example else 0 if self._parameters else len(values)
        items = list(values.items())
        return Arguments(tuple(value for _, value in items[:count]), dict(items[count:]))

    def _like_the_example(
        self, request: InputRequest, named: set[str], examples: dict[str, Any]
    ) -> tuple[InputRequest, set[str]]:
        """Sizes that the request leaves open are the example's. Also, the inputs that stay as they are."""
        if not examples:
            return request, set()
        resized = {size for spec in self.specs if spec.name in named for size in spec.shape or ()}
        moved = {size for size in resized if isinstance(size, str)} | set(request.dims)
        shapes, dims, kept = dict(request.shapes), dict(request.dims), set()
        for spec in self.specs:
            sizes = tuple(getattr(examples.get(spec.name), "shape", ()))
            for declared, size in zip(spec.shape or (), sizes, strict=False):
                if isinstance(declared, str) and declared not in moved:
                    dims[declared] = size
            if spec.name not in named and not moved.intersection(spec.shape or ()):
                shapes[spec.name] = sizes
                kept.add(spec.name)
        return replace(request, shapes=shapes, dims=dims), kept

    def _specs(self, named: set[str]) -> list[InputSpec]:
        if self._example:
            declared = _declared_shapes(self._module)
            leaves = [id(leaf) for leaf in tree_leaves(tuple(self._example))]
            shapes = dict(zip(leaves, declared, strict=True)) if len(leaves) == len(declared) else {}
            return [
                _spec_like(name, value, shapes.get(id(value)))
                for name, value in _by_name(self._example, self._parameters).items()
                if isinstance(value, torch.Tensor | int | float)
            ]
        wanted = [each for each in self._parameters if each.required or each.name in named]
        if not self._parameters:
            wanted = [Parameter(name) for name in sorted(named) or ["input"]]
        wanted = wanted or self._parameters[:1]
        return [self._guess(each, each is wanted[0], each.name in named) for each in wanted]

    def _guess(self, parameter: Parameter, is_first: bool, is_named: bool) -> InputSpec:
        """Guess the first input's shape from the first layer that has weights."""
        name = parameter.name
        if parameter.kind in _NUMBERS:
            return InputSpec(name=name, dtype=_NUMBERS[parameter.kind], shape=())
        layers = (each for each in self._module.modules() if next(each.parameters(False), None) is not None)
        layer = next(layers, None) if is_first else None
        kind, shape = ("", None) if layer is None else (class_name(layer), _input_shape(layer))
        limit = next(layer.parameters()).shape[0] if layer is not None and kind == "Embedding" else None
        dtype = _NUMBERS["int" if limit or _WHOLE_NUMBERS.search(name) else "float"]
        return InputSpec(name=name, dtype=dtype, shape=None if is_named else shape, index_limit=limit)


def _input_shape(layer: Any) -> tuple[int | str | None, ...] | None:
    kind, weight = class_name(layer), next(layer.parameters())
    if torch.nn.parameter.is_lazy(weight):
        return None
    if kind == "Embedding":
        return ("batch", "sequence")
    if kind == "Linear":
        return ("batch", weight.shape[1])
    if kind in ("Conv1d", "Conv2d"):
        channels = weight.shape[1] * getattr(layer, "groups", 1)
        return ("batch", channels, *(("length",) if kind == "Conv1d" else ("height", "width")))
    return None


def _by_name(arguments: Arguments, parameters: list[Parameter]) -> dict[str, Any]:
    names = [each.name for each in parameters] + [
        f"arg{at}" for at in range(len(parameters), len(arguments.args))
    ]
    return dict(zip(names, arguments.args, strict=False)) | dict(arguments.kwargs)


def _shape(tensor: Any) -> tuple[int, ...] | None:
    return None if tensor.is_nested else tuple(tensor.shape)


def _declared_shapes(module: Any) -> list[tuple[int | str, ...] | None]:
    """Of an exported program's flattened arguments."""
    if not isinstance(module, torch.fx.GraphModule):
        return []
    shapes = (
        getattr(node.meta.get("val"), "shape", None) for node in module.graph.find_nodes(op="placeholder")
    )
    return [
        None if shape is None else tuple(size if isinstance(size, int) else str(size) for size in shape)
        for shape in shapes
    ]


def _spec_like(name: str, value: Any, declared: tuple[int | str, ...] | None) -> InputSpec:
    tensor = torch.as_tensor(value)
    shape = (None,) * tensor.dim() if declared is None else declared
    if tensor.is_floating_point():
        return InputSpec(name=name, dtype=_NUMBERS["float"], shape=shape)
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch.").replace("q", ""))
    limit = max(int(tensor.max()) + 1, 1) if dtype.kind in "iu" and tensor.numel() else None
    return InputSpec(name=name, dtype=dtype, shape=shape, index_limit=limit)
