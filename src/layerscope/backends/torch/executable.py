"""A PyTorch module, loaded for measuring."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from layerscope.backends.torch import pretrained
from layerscope.backends.torch.borrowing import Threads, enter_evaluation, keep_buffers
from layerscope.backends.torch.calls import this_thread
from layerscope.backends.torch.chain import Chain
from layerscope.backends.torch.decoding import TorchDecoder
from layerscope.backends.torch.footprint import weight_bytes
from layerscope.backends.torch.inputs import Arguments, Feeder
from layerscope.backends.torch.kineto import BUSY_NOTE, KinetoTrace, end_own_trace, giving_way
from layerscope.backends.torch.layers import LayerBook
from layerscope.backends.torch.loading import Model, find_model, reason
from layerscope.backends.torch.places import ModuleMap
from layerscope.backends.torch.probe import ProbeModule
from layerscope.backends.torch.state import SameWork
from layerscope.engine import (
    Decoder,
    Executable,
    InputRequest,
    Inputs,
    LoadOptions,
    Network,
    Probe,
    Table,
    TimedRun,
    make_executions,
    monotonic_ns,
    with_file,
)
from layerscope.errors import ModelError, UsageError

_MODES = ("no_grad", "inference_mode")
_BATCH_EVENTS = 100_000
_BATCH_SECONDS = 1.0


def load(model: Any, options: LoadOptions) -> "TorchExecutable":
    is_folder = isinstance(model, Path) and pretrained.is_pretrained(model)
    for key, value in options.options.items():
        if is_folder and key in pretrained.OPTIONS:
            continue
        if key != "mode":
            raise UsageError(
                f"PyTorch has no option '{key}'. Its only option is mode={'|'.join(_MODES)}."
                + f" A folder also takes {' and '.join(pretrained.OPTIONS)}." * is_folder
            )
        if value.lower() not in _MODES:
            raise UsageError(f"PyTorch has no mode '{value}'. Choose from: {', '.join(_MODES)}.")
    start = monotonic_ns()
    if is_folder:
        module = pretrained.load_pretrained(model, options.options)
        found = Model(name=model.absolute().name, module=module, path=model)
    else:
        found = find_model(model)
    return TorchExecutable(found, options, monotonic_ns() - start if found.path else None)


class TorchExecutable(Executable):
    def __init__(
        self, model: Model, options: LoadOptions, load_ns: int | None = None, *, is_chain: bool = False
    ) -> None:
        self._module, self._options = model.module, options
        mode = options.options.get("mode", _MODES[0]).lower()
        self._in_inference_mode = mode == "inference_mode"
        self._feeder = Feeder(model.module, model.example)
        self.input_specs = self._feeder.specs
        device = self._feeder.device
        self._wait = (
            None if device.type in ("cpu", "meta") else partial(torch.accelerator.synchronize, device)
        )
        self._modules, self._book = ModuleMap(model.module), LayerBook(device.type, repeats_inputs=True)
        if is_chain:
            # The calibration must match a model's later runs, which track no tensors and record no stacks.
            self._book.surveyed, self._modules.has_script = True, False
        self._weight_bytes = weight_bytes(model.module)
        self._trace: KinetoTrace | None = None
        self._latest: Arguments | None = None
        self._tables: list[Table] = []
        self._runs, self._collected_at = 0, perf_counter()
        with ExitStack() as undo:
            own_threads = Threads.borrow(undo)
            self._threads = options.threads or own_threads
            keep_buffers(model.module, undo)
            if enter_evaluation(model.module, undo):
                self._book.add_note("The module is in training mode. It was measured in evaluation mode.")
            giving_way.hold()
            undo.callback(giving_way.release)
            self._same_work = SameWork(model.module)
            undo.callback(self._same_work.close)
            self._undo = undo.pop_all()
        self.network = Network(
            name=model.name,
            engine="torch",
            engine_version=str(torch.__version__),
            model_path=str(model.path) if model.path else None,
            threads=self._threads,
            settings={"mode": mode}
            | (
                {"dtype": str(model.module.dtype).removeprefix("torch.")}
                if model.path and model.path.is_dir()
                else {}
            ),
            load_ns=load_ns,
            notes=self._book.notes,
        )
        if model.path and model.path.is_file():
            self.network = with_file(self.network, model.path)

    def input_choices(self, request: InputRequest) -> Iterator[Inputs]:
        for inputs in self._feeder.choices(request):
            described = {tensor.name for tensor in inputs.tensors}
            self.input_specs = [spec for spec in self._feeder.specs if spec.name in described]
            yield inputs

    def bind(self, inputs: Any) -> Arguments:
        self._latest = self._feeder.bind(inputs)
        return self._latest

    def decoder(self, request: InputRequest) -> Decoder:
        return TorchDecoder(self._module, self._feeder.device)

    def prepare(self, bound: Arguments) -> None:
        self._latest = bound
        self._same_work.prepare(bound)
        if self._same_work.module_state:
            self._book.add_note(
                "The module keeps state between runs. It was reset before each, to keep the work equal."
            )

    def run(self, bound: Arguments) -> Any:
        # Only a measurement calls `prepare`. A Runtime's user makes real inferences, which keep their state.
        if self._same_work.has_run and self._same_work.arguments is bound:
            self.prepare(bound)
        if KinetoTrace.current:
            end_own_trace()
        return self._call(bound)

    def run_profiled(self, bound: Arguments) -> TimedRun:
        timed = self._profiled(bound, self._runs)
        self._runs += 1
        return timed

    def rehearse_profiled(self, bound: Arguments) -> None:
        self._profiled(bound, -1)

    def pause_profiler(self) -> None:
        """Pause without reading the trace.

        Reading is slow, so it is deferred to keep plain and profiled runs close in time.
        """
        if self._trace:
            self._trace.end()

    def collect(self, *, force: bool) -> Table | None:
        is_full = self._runs * self._book.events_per_run >= _BATCH_EVENTS
        # Ending a trace in the middle of a burst of runs would leave the next run cold.
        is_late = len(self._tables) > 0 and perf_counter() - self._collected_at > _BATCH_SECONDS
        if not (force or is_full or (is_late and not self._trace)):
            return None
        self._read_trace()
        tables, self._tables, self._runs, self._collected_at = self._tables, [], 0, perf_counter()
        book = self._book
        self.network = replace(
            self.network,
            layers=tuple(book.layers),
            connections=book.connections,
            notes=book.notes,
            footprint=book.footprint and replace(book.footprint, weight_bytes=self._weight_bytes),
        )
        return np.concatenate([make_executions(), *tables])

    def restart_averages(self) -> None:
        if self._book.footprint:
            self._book.surveyed = False  # Other inputs may need more memory.

    def calibration_chain(self, length: int) -> Executable:
        if not (self._book.surveyed or self._modules.has_script or self._latest is None):
            self.rehearse_profiled(self._latest)
        example = torch.ones(1)
        if self._modules.has_script:
            module = torch.jit.trace(Chain(length, 0).eval(), example, check_trace=False)
        else:
            module = Chain(length, self._book.module_calls_per_event).eval()
        model = Model(name="chain", module=module, example=Arguments((example,), {}))
        return TorchExecutable(model, self._options, is_chain=True)

    def load_probe(self, probe: Probe) -> Executable | None:
        if probe.dtype == "int8":
            return None
        module = ProbeModule(probe).eval()
        model = Model(name="probe", module=module, example=Arguments((module.example,), {}))
        return TorchExecutable(model, self._options)

    def close(self) -> None:
        if self._trace:
            self._trace.end()
        self._undo.close()
        self._trace = self._module = self._latest = None

    def _profiled(self, bound: Arguments, number: int) -> TimedRun:
        if self._same_work.arguments is not None:
            self.prepare(bound)
        if not self._trace or self._trace is not KinetoTrace.current:
            self._read_trace()
            end_own_trace()
            self._trace = self._book.begin_trace(self._modules)
        if not (trace := self._trace):
            self._book.add_note(BUSY_NOTE)
            start = monotonic_ns()
            return TimedRun(self._call(bound), start, monotonic_ns())
        timed = trace.run(number, partial(self._call, bound))
        if trace is not KinetoTrace.current:
            self._book.add_note(BUSY_NOTE)
            self._trace = None
        elif trace.survey:
            self._read_trace()
        return timed

    def _read_trace(self) -> None:
        if trace := self._trace:
            self._trace = None
            trace.end()
            if trace.result and (trace.survey or max(trace.runs, default=-1) >= 0):
                self._tables.append(self._book.read(trace))

    def _call(self, bound: Arguments) -> Any:
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        # torch.no_grad() does the same, but takes as long as a small layer.
        had_grad, was_inside = torch.is_grad_enabled(), this_thread.inside
        torch._C._set_grad_enabled(False)
        this_thread.inside = True
        try:
            if self._in_inference_mode:
                with torch._C._InferenceMode(True):
                    outputs = self._module(*bound.args, **bound.kwargs)
            else:
                outputs = self._module(*bound.args, **bound.kwargs)
            if self._wait:
                self._wait()
            return outputs
        except Exception as error:
            raise ModelError(reason(error)) from error
        finally:
            self._same_work.has_run = True
            this_thread.inside = was_inside
            torch._C._set_grad_enabled(had_grad)
