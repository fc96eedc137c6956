"""Hugging Face's `generate()` and tokenisers. The engine that runs the forward passes records those."""

from types import ModuleType

from layerscope.backends.huggingface.generate import watch_generate
from layerscope.engine import Activity, EngineBackend, Watcher

_GENERATION = "transformers.generation.utils"
_ACTIVITIES = {
    _GENERATION: [
        (
            Activity.INPUT_PREPARATION,
            "GenerationMixin",
            "prepare_inputs_for_generation _update_model_kwargs_for_generation",
        ),
        (Activity.LOGITS_PROCESSING, "LogitsProcessorList", "__call__"),
    ],
    "transformers.generation.streamers": [(Activity.STREAMING, "TextStreamer", "put")],
    "transformers.cache_utils": [(Activity.CACHE_HANDLING, "Cache", "reorder_cache crop")],
    "transformers.tokenization_utils_base": [
        (Activity.TOKENISING, "PreTrainedTokenizerBase", "__call__ encode decode apply_chat_template")
    ],
    "tokenizers": [(Activity.TOKENISING, "Tokenizer", "encode encode_batch decode decode_batch")],
}


class HuggingFaceBackend(EngineBackend):
    id = "huggingface"
    engine_modules = tuple(_ACTIVITIES)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        for activity, owner, names in _ACTIVITIES[module.__name__]:
            for name in names.split():
                # These come and go between releases, and one that is missing only leaves its time unnamed.
                if name in vars(getattr(module, owner, object)):
                    watcher.time_activity(getattr(module, owner), name, activity)
        if module.__name__ == _GENERATION:
            watch_generate(module, watcher)
