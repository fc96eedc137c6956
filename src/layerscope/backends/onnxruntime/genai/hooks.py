"""Hooks on onnxruntime-genai's Model, Generator and tokenisers, for `record` and `profile`."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.backends.onnxruntime.decoder_config import GENAI_CONFIG
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.genai.model import (
    PROFILING_OPTION,
    GenaiFolder,
    StepProfile,
)
from layerscope.backends.onnxruntime.hooks import profiler_cost
from layerscope.backends.onnxruntime.profiling import ProfileReader, update_network
from layerscope.engine import Activity, Call, ObjectMap, Request, Step, Table, WatchedModel, Watcher

_SAMPLING_NOTE = (
    "onnxruntime-genai samples inside the call that runs a decode step, so that step's time includes it."
)
_TOKENISING = {
    "Tokenizer": "encode encode_batch decode decode_batch apply_chat_template",
    "TokenizerStream": "decode",
}


class GenaiHooks:
    def __init__(self, module: Any, watcher: Watcher) -> None:
        self._watcher = watcher
        self._folders = ObjectMap[Path]()
        self._models = ObjectMap[WatchedGenaiModel]()
        self._generators = ObjectMap[WatchedGenerator]()
        generator = module.Generator
        watcher.hook(module.Config, "__init__", after=self._configured, uses_files=True)
        watcher.hook(module.Model, "__init__", before=self._read_graphs, after=self._loaded, uses_files=True)
        watcher.hook(generator, "__init__", after=self._created)
        for name in ("append_tokens", "set_inputs", "generate_next_token", "get_logits"):
            watcher.time_runs(generator, name, lambda arguments, _: self._generators.get(id(arguments[0])))
        for name in ("set_logits", "rewind_to", "set_runtime_option"):
            watcher.hook(generator, name, after=self._changed)
        for owner, names in _TOKENISING.items():
            for name in names.split():
                watcher.time_activity(getattr(module, owner), name, Activity.TOKENISING)
        watcher.at_close(self._end_requests)

    def _end_requests(self) -> None:
        for generator in list(self._generators.values()):
            generator.end_request()

    def _configured(self, call: Call) -> None:
        self._folders.put(call.arguments[0], Path(call.arguments[1]).absolute())

    def _read_graphs(self, load: Call) -> None:
        """Before the program's model is loaded, so that two copies of the weights are never in memory."""
        given = load.arguments[-1]
        path = Path(given) if isinstance(given, str) else self._folders.get(id(given))
        if not path or not (path / GENAI_CONFIG).is_file():
            return
        folder = GenaiFolder(path)
        if self._watcher.wants_layers and find_spec("onnx"):
            folder.read_source()
        load.data = folder, folder.knowledge()

    def _loaded(self, load: Call) -> None:
        if load.data:
            model = self._models.put(load.arguments[0], WatchedGenaiModel(self._watcher, *load.data))
            model.describe(load_ns=load.end_ns - load.start_ns)
            if self._watcher.wants_layers and find_spec("onnx") and load.arguments[0].device_type == "CPU":
                model.describe(profiler_cost=profiler_cost(model.network.threads != 1))

    def _created(self, call: Call) -> None:
        generator, model, parameters = call.arguments[:3]
        if not (watched := self._models.get(id(model))):
            self._watcher.note(
                "An onnxruntime-genai model is missing: load it from its folder, inside the profile."
            )
            return
        search = parameters.get_search_options() if hasattr(parameters, "get_search_options") else {}
        following = self._generators.put(generator, WatchedGenerator(watched, search))
        weakref.finalize(generator, following.end_request).atexit = False

    def _changed(self, call: Call) -> None:
        if generator := self._generators.get(id(call.arguments[0])):
            generator.follow(call)


class WatchedGenaiModel(WatchedModel):
    """Layers are read between steps. A step holds the GIL, so a background read would delay dozens."""

    def __init__(self, watcher: Watcher, folder: GenaiFolder, knowledge: GraphKnowledge) -> None:
        super().__init__(watcher, folder.describe())
        self.add_note(_SAMPLING_NOTE)
        self.folder, self._reader = folder, ProfileReader(knowledge)

    def start_profiler(self, call: Call) -> bool:
        try:
            call.data = StepProfile(call.arguments[0])
        except RuntimeError:
            self.add_note(
                "This onnxruntime-genai cannot profile single steps. Upgrade it to get layer times."
            )
        return call.data is not None

    def stop_profiler(self, call: Call) -> None:
        call.data.stop(call.arguments[0])
        if not call.end_ns:
            call.data.cleanup.close()

    def read_layers(self, call: Call) -> Table | None:
        with call.data.cleanup:
            if not (call.step and (file := call.data.file)):
                return None
            profile, known = self._reader.read(file, call.start_ns, self.network, call.step.context)
        update_network(self, known)
        return profile.executions


@dataclass
class _Counts:
    prompt: int
    generated: int
    unfinished: np.typing.NDArray[np.bool_]


class WatchedGenerator:
    """Follows a generator's state, since a call runs the model only if it needs new logits."""

    def __init__(self, model: WatchedGenaiModel, search: dict[str, Any]) -> None:
        self._model, self._search = model, search
        self._batch = int(search.get("batch_size", 1))
        self._beams = int(search.get("num_beams", 1))
        self._context = 0
        self._has_logits = self._has_unfed_token = False
        self._may_profile = True
        self._request: Request | None = None
        self._counts = _Counts(0, 0, np.ones(self._batch, bool))

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        call, guard = Call(function, arguments, named), self._model.watcher.guard
        with guard:
            call.step = self._step_of(call)
        # Appending after a token runs the model twice, and other inputs run other models first.
        is_one_pass = function.__name__ != "set_inputs" and not (len(arguments) > 1 and self._has_unfed_token)
        if call.step:
            self._model.run_step(
                call, call.step, self._complete, may_profile=self._may_profile and is_one_pass
            )
        else:
            call.make()
        if function.__name__ == "generate_next_token":
            with guard:
                self._sampled(call)
        return call.result

    def follow(self, call: Call) -> None:
        match call.function.__name__, call.arguments[1:]:
            case "set_logits", _:
                self._has_logits = True
            case "rewind_to", [length]:
                self.end_request()
                self._context, self._has_logits, self._has_unfed_token = length, False, False
            case "set_runtime_option", [name, _] if name == PROFILING_OPTION:
                self._may_profile = False  # The profiler is the program's now.

    def end_request(self) -> None:
        if request := self._request:
            self._request, counts = None, self._counts
            returned = self._batch * (
                int(self._search.get("num_return_sequences", 1)) if self._beams > 1 else 1
            )
            generated = counts.generated * returned // self._batch
            request.end(sequences=returned, prompt_tokens=counts.prompt or None, generated_tokens=generated)

    def _step_of(self, call: Call) -> Step | None:
        length = 1
        if len(call.arguments) > 1:
            if not self._request or self._request.has_token:
                self.end_request()
                self._request, self._counts = Request(), _Counts(0, 0, np.ones(self._batch, bool))
            if call.function.__name__ == "append_tokens":
                given = call.arguments[1]
                ids = np.asarray(given.as_numpy() if hasattr(given, "as_numpy") else given)
                padding = self._model.folder.model.get("pad_token_id") if self._batch > 1 else None
                self._counts.prompt += int(np.count_nonzero(ids != padding))
                length = ids.size // self._batch + self._has_unfed_token
        elif self._has_logits:
            return None
        step = self._model.folder.step(self._search, self._context, length)
        step.request = self._request
        return step

    def _complete(self, call: Call, step: Step) -> None:
        if call.function.__name__ == "set_inputs":
            step.context = max(call.arguments[0].token_count(), step.context)
            step.length = step.context - step.past
        self._context, self._has_logits, self._has_unfed_token = step.context, True, False

    def _sampled(self, call: Call) -> None:
        self._has_logits, self._has_unfed_token = False, True
        counts = self._counts
        counts.generated += int(np.count_nonzero(counts.unfinished))
        if self._batch > 1 and self._beams == 1:
            ends = self._model.folder.model.get("eos_token_id", [])
            counts.unfinished &= ~np.isin(call.arguments[0].get_next_tokens(), ends)
        if self._request:
            start = call.end_ns if call.step else call.start_ns
            self._model.watcher.generating.spend(Activity.SAMPLING, start, call.end_ns, self._request)
