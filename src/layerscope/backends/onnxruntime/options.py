"""Copies of a program's SessionOptions and RunOptions, so that its own are never changed.

Most of what they hold cannot be read back, so the calls that set it are remembered and made again.
"""

import weakref
from typing import Any

from layerscope.engine import Call, ObjectMap, Patches, Watcher

_SETTERS = {
    "SessionOptions": "add_session_config_entry register_custom_ops_library add_initializer "
    "add_external_initializers add_free_dimension_override_by_name add_free_dimension_override_by_denotation",
    "RunOptions": "add_run_config_entry add_active_adapter",
}
_RUN_ATTRIBUTES = ("log_severity_level", "log_verbosity_level", "logid", "only_execute_path_to_fetches")
# These entries make a session write files, which are the program's.
WRITES_FILES = (
    "ep.context",
    "session.collect_node_memory_stats",
    "session.debug_",
    "session.optimized_model_",
    "session.save_",
)


class OptionCopies:
    def __init__(self, module: Any, watcher: Watcher) -> None:
        self._module = module
        self._calls: ObjectMap[list[Call]] = ObjectMap()
        self._in_use: ObjectMap[weakref.WeakSet[Any]] = ObjectMap()
        for name, setters in _SETTERS.items():
            owner = getattr(module, name)
            watcher.hook(owner, "__init__", after=lambda call: self._calls.put(call.arguments[0], []))
            for setter in setters.split():
                if hasattr(owner, setter):
                    watcher.hook(owner, setter, after=self._remember)
        self._terminate, patches = module.RunOptions.terminate, Patches()
        patches.set(module.RunOptions, "terminate", property(self._terminate.fget, self._set_terminate))
        watcher.at_close(patches.undo)

    def of_session(self, original: Any) -> Any:
        """With all that decides the optimised graph."""
        copy = self._replayed(original, self._module.SessionOptions())
        if original is not None:
            copy.graph_optimization_level = original.graph_optimization_level
        return copy

    def of_run(self, original: Any) -> Any:
        """None for options that were made before the profile began, since their settings are unknown."""
        if original is None:
            return self._module.RunOptions()
        if id(original) not in self._calls:
            return None
        copy = self._replayed(original, self._module.RunOptions())
        if id(original) not in self._in_use:
            self._in_use.put(original, weakref.WeakSet())
        self._in_use[id(original)].add(copy)
        for name in (*_RUN_ATTRIBUTES, "terminate"):
            if getattr(copy, name) != getattr(original, name):
                setattr(copy, name, getattr(original, name))
        return copy

    def _remember(self, call: Call) -> None:
        if (calls := self._calls.get(id(call.arguments[0]))) is not None:
            # Leave out the options object itself, so that it can be garbage collected.
            calls.append(Call(call.function, call.arguments[1:], call.named))

    def _replayed(self, original: Any, copy: Any) -> Any:
        for call in self._calls.get(id(original), ()):
            if not str(call.argument(0, "config_key")).startswith(WRITES_FILES):
                call.function(copy, *call.arguments, **call.named)
        return copy

    def _set_terminate(self, options: Any, value: bool) -> None:
        """A program cancels a run by setting this from another thread, so the run's copy needs it too."""
        for each in (options, *self._in_use.get(id(options), ())):
            self._terminate.fset(each, value)
