"""Measures a language model as it generates: whole requests, plain and profiled in turn."""

import math

import numpy as np

from layerscope.analysis.runs import Warmup
from layerscope.measure.warming import await_idle_threads
from layerscope.platforms.clock import monotonic_ns
from layerscope.recorder.tracks import current_track
from layerscope.records.generation import ACTIVITIES, Activity
from layerscope.runtime.decoder import prompt_for
from layerscope.runtime.generation import Request, Step, record_step
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.loaded_network import LoadedNetwork

_WARMUP_TOKENS = 64
_LAYER_CALLS_IN_A_REQUEST = 20_000
"""Where a request would make more, only some of its steps are profiled."""
_MOST_LAYER_CALLS = 1_000_000


class Generator:
    """Each request is greedy, and goes on past any end token, so that all have the same length."""

    def __init__(self, network: LoadedNetwork, request: InputRequest) -> None:
        self._network, self._executable = network, network.executable
        self._decoder = network.executable.decoder(request)
        self._prompt, self._new_tokens = prompt_for(self._decoder, request)
        self._has_pool = network.log.network.threads != 1
        self._passes = self._profiled_passes = 0

    def warm_up(self, warmup: Warmup) -> None:
        """`warmup` counts requests. By default there is one, which is cut short if it is long."""
        lengths = [min(self._new_tokens, _WARMUP_TOKENS)] if warmup == "auto" else [self._new_tokens] * warmup
        for new_tokens in lengths:
            self._generate(new_tokens, stride=0)
        self._network.log.describe(warmup=self._passes)

    def run_plain(self) -> None:
        self._generate(self._new_tokens, stride=0)

    def run_profiled(self) -> None:
        if not self._profiled_passes:  # This finds the layers, and loads whatever the profiler needs.
            self._executable.rehearse_profiled(self._decoder.begin(self._prompt, self._prompt.shape[1] + 1))
        layers = len(self._executable.network.layers) or _LAYER_CALLS_IN_A_REQUEST // 8
        if self._profiled_passes * layers < _MOST_LAYER_CALLS:
            self._generate(self._new_tokens, math.ceil(self._new_tokens * layers / _LAYER_CALLS_IN_A_REQUEST))
            self._executable.pause_profiler()
            self._switch_copies()

    def _generate(self, new_tokens: int, stride: int) -> None:
        """Generate one request.

        With a `stride`, the prefill and every `stride`-th step are profiled, and the other steps count as
        disturbed.
        """
        decoder, log = self._decoder, self._network.log
        sequences, length = self._prompt.shape
        bound, request = decoder.begin(self._prompt, length + new_tokens), Request()
        for made in range(new_tokens):
            is_profiled = stride > 0 and (
                made == 0 or (made - 1) % stride == min(stride, new_tokens - 1) // 2
            )
            if is_profiled and (made == 0 or stride > 1):
                self._switch_copies()
            preparing = monotonic_ns()
            self._executable.prepare(bound)
            self._spend(Activity.LAYERSCOPE, preparing, request)
            shape = log.tag_shape(Step(sequences=sequences, length=1 if made else length).inputs)
            outputs, start, end, number = self._network.run_pass(
                bound, shape, profiled=is_profiled, slowed=stride > 0
            )
            step = decoder.describe(bound, outputs)
            step.request = request
            record_step(log, step, start, end, number)
            self._spend(Activity.LAYERSCOPE, end, request)
            sampling = monotonic_ns()
            tokens = np.argmax(decoder.last_logits(bound, outputs), axis=-1)[:, None]
            self._spend(Activity.SAMPLING, sampling, request)
            request.has_token, advancing = True, monotonic_ns()
            if made + 1 < new_tokens:
                bound = decoder.advance(bound, outputs, tokens)
                self._spend(Activity.INPUT_PREPARATION, advancing, request)
            del outputs
            self._passes, self._profiled_passes = self._passes + 1, self._profiled_passes + is_profiled
        request.end(
            sequences=sequences, prompt_tokens=self._prompt.size, generated_tokens=sequences * new_tokens
        )

    def _spend(self, activity: Activity, start_ns: int, request: Request) -> None:
        row = start_ns, monotonic_ns() - start_ns, current_track(), request.stream, activity
        self._network.log.record_row(ACTIVITIES, row)

    def _switch_copies(self) -> None:
        if self._has_pool and self._executable.one_shot_profiler:
            await_idle_threads()
