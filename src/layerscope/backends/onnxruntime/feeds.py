"""The types and shapes of the inputs that a program gives to a session."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from layerscope.backends.onnxruntime.sessions import element_type
from layerscope.engine import Call, ObjectMap, Watcher, describe_arrays
from layerscope.graph import Tensor

_FEED_NAMES = ("input_feed", "input_dict_ort_values", "iobinding")
_SHAPE_OF_ARRAY = vars(np.ndarray)["shape"].__get__


class Feeds:
    """An IOBinding cannot list its inputs, so they are noted as they are bound."""

    def __init__(self, module: Any, watcher: Watcher) -> None:
        self._bound: ObjectMap[dict[str, Tensor]] = ObjectMap()
        self._integers: ObjectMap[dict[str, Any]] = ObjectMap()
        """The bound values that may be a decoder's masks or lengths. The binding keeps them alive too."""
        for method, value in (("bind_cpu_input", "arr_on_cpu"), ("bind_ortvalue_input", "ortvalue")):
            watcher.hook(module.IOBinding, method, after=partial(self._bind_value, value))
        watcher.hook(module.IOBinding, "bind_input", after=self._bind_memory)

    def key(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
        try:  # The usual call, with a dictionary of arrays, runs no Python loop.
            return (*arguments[2], *map(_SHAPE_OF_ARRAY, arguments[2].values()))
        except (IndexError, TypeError, AttributeError):
            return self.describe(arguments, named)

    def describe(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, ...]:
        feed = feed_of(arguments, named)
        if isinstance(feed, Mapping):
            return tuple(describe_value(name, value) for name, value in feed.items())
        return tuple(self._bound.get(id(feed), {}).values())

    def bound_values(self, binding: Any) -> dict[str, Any]:
        """Its integer inputs, and a description of each other one."""
        return self._bound.get(id(binding), {}) | self._integers.get(id(binding), {})

    def _bind_value(self, parameter: str, call: Call) -> None:
        binding, value = call.arguments[0], call.argument(2, parameter)
        self._add(call, tensor := describe_value(call.argument(1, "name"), value))
        if tensor.dtype in ("int32", "int64", "bool"):
            (self._integers.get(id(binding)) or self._integers.put(binding, {}))[tensor.name] = value

    def _bind_memory(self, call: Call) -> None:
        dtype = call.argument(4, "element_type")
        name = None if isinstance(dtype, int) else np.dtype(dtype).name
        self._add(
            call, Tensor(name=call.argument(1, "name"), dtype=name, shape=tuple(call.argument(5, "shape")))
        )

    def _add(self, call: Call, tensor: Tensor) -> None:
        binding = call.arguments[0]
        self._integers.get(id(binding), {}).pop(tensor.name, None)
        (self._bound.get(id(binding)) or self._bound.put(binding, {}))[tensor.name] = tensor


def feed_of(arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A dictionary of values, or an IOBinding."""
    given = (*arguments[1:3], *map(named.get, _FEED_NAMES))
    return next((each for each in given if isinstance(each, Mapping) or hasattr(each, "bind_input")), None)


def describe_value(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return describe_arrays({name: value})[0]
    if hasattr(value, "is_tensor") and value.is_tensor():
        return Tensor(name=name, dtype=element_type(value.data_type()), shape=tuple(value.shape()))
    # The engine also takes nested lists. Their first items give the shape, without the cost of converting.
    shape = []
    while isinstance(value, list) and value:
        shape.append(len(value))
        value = value[0]
    return Tensor(name=name, shape=tuple(shape) or None)
