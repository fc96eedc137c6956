"""An onnxruntime-genai folder under measurement. Its generator keeps the cache, as it does in a program."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from layerscope.backends.onnxruntime.chain import chain_model
from layerscope.backends.onnxruntime.executable import OnnxExecutable
from layerscope.backends.onnxruntime.genai.model import MODULE, GenaiFolder, StepProfile
from layerscope.backends.onnxruntime.profiling import ProfileReader
from layerscope.backends.onnxruntime.sessions import SessionSetup, engine_reason
from layerscope.engine import (
    Decoder,
    Executable,
    InputRequest,
    Inputs,
    LoadOptions,
    Step,
    Table,
    TimedRun,
    make_executions,
    monotonic_ns,
    with_file,
)
from layerscope.errors import ModelError, UsageError
from layerscope.extras import require


@dataclass(eq=False)
class _Sequence:
    generator: Any
    search: dict[str, Any]
    length: int = 0


@dataclass(frozen=True, eq=False)
class _Pass:
    sequence: _Sequence
    past: int
    tokens: NDArray[np.int32]


class GenaiExecutable(Executable, Decoder):
    def __init__(self, folder: Path, options: LoadOptions) -> None:
        self._genai, self._folder = require(MODULE, "genai"), GenaiFolder(folder)
        self._threads = options.threads
        self._instead = f"Run {self._folder.file} itself, on ONNX Runtime."
        if options.options:
            raise UsageError(
                f"An onnxruntime-genai folder takes its options from its config. {self._instead}"
            )
        began = monotonic_ns()
        try:
            config = self._genai.Config(str(folder))
            session = {"intra_op_num_threads": options.threads} if options.threads else {}
            config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
            self._model = self._genai.Model(config)
        except RuntimeError as error:
            raise ModelError(
                f"onnxruntime-genai cannot load {folder}: {engine_reason(error)} Build the model again."
            ) from error
        network = replace(self._folder.describe(), load_ns=monotonic_ns() - began)
        hashed = with_file(network, self._folder.file) if self._folder.file.is_file() else network
        self.network = replace(hashed, name=network.name, threads=options.threads or network.threads)
        self.vocabulary = self._folder.model["vocab_size"]
        self.context_limit = self._folder.model.get("context_length")
        self._folder.read_source()
        self._tables: list[Table] = []

    def input_choices(self, request: InputRequest) -> Iterator[Inputs]:
        raise UsageError(
            f"An onnxruntime-genai folder only generates, and takes no other inputs. {self._instead}"
        )

    def decoder(self, request: InputRequest) -> Decoder:
        return self

    def begin(self, prompt: NDArray[np.int64], positions: int) -> _Pass:
        if len(prompt) > 1:
            raise UsageError(f"onnxruntime-genai is measured on one prompt at a time. {self._instead}")
        parameters = self._genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=positions, num_beams=1, batch_size=1)
        sequence = _Sequence(self._genai.Generator(self._model, parameters), parameters.get_search_options())
        return _Pass(sequence, 0, prompt[0].astype(np.int32))

    def advance(self, bound: _Pass, outputs: None, tokens: NDArray[np.int64]) -> _Pass:
        return _Pass(bound.sequence, bound.past + len(bound.tokens), tokens[0].astype(np.int32))

    def last_logits(self, bound: _Pass, outputs: None) -> NDArray[Any]:
        logits: NDArray[Any] = bound.sequence.generator.get_logits()
        return logits[:, -1]

    def describe(self, bound: _Pass, outputs: None) -> Step:
        return self._folder.step(bound.sequence.search, bound.past, len(bound.tokens))

    def prepare(self, bound: _Pass) -> None:
        if bound.sequence.length != bound.past:
            bound.sequence.generator.rewind_to(bound.past)
            bound.sequence.length = bound.past

    def run(self, bound: _Pass) -> None:
        try:
            self.prepare(bound)
            bound.sequence.generator.append_tokens(bound.tokens)
        except RuntimeError as error:
            raise ModelError(engine_reason(error)) from error
        bound.sequence.length += len(bound.tokens)

    def run_profiled(self, bound: _Pass) -> TimedRun:
        self.prepare(bound)
        reader, profile = self._reader, StepProfile(bound.sequence.generator)
        with profile.cleanup:
            start = monotonic_ns()
            self.run(bound)
            end = monotonic_ns()
            profile.stop(bound.sequence.generator)
            rows = make_executions()
            if file := profile.file:
                parsed, self.network = reader.read(file, start, self.network, bound.sequence.length)
                rows = parsed.executions
                # The call goes on to write the profile, which is no part of the run.
                end = min(
                    end, int((parsed.inferences["start"] + parsed.inferences["duration"]).max(initial=start))
                )
        rows["inference"] = len(self._tables)
        self._tables.append(rows)
        return TimedRun(None, start, end)

    def rehearse_profiled(self, bound: _Pass) -> None:
        self.run_profiled(bound)
        self._tables.pop()

    def collect(self, *, force: bool) -> Table:
        tables, self._tables = self._tables, []
        return np.concatenate([make_executions(), *tables])

    def calibration_chain(self, length: int) -> Executable | None:
        is_on_cpu = self._model is not None and self._model.device_type == "CPU"
        return OnnxExecutable(chain_model(length), SessionSetup(threads=self._threads)) if is_on_cpu else None

    def close(self) -> None:
        self._model = None

    @cached_property
    def _reader(self) -> ProfileReader:
        return ProfileReader(self._folder.knowledge())
