"""The quantised files of a tuning. Each is made once, in a scratch folder, and the original is only read."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from layerscope.analysis.tuning.result import Quantization
from layerscope.errors import ModelError
from layerscope.measure.outputs import Sample
from layerscope.measure.run import ModelSetup
from layerscope.measure.tuning import quantizing
from layerscope.measure.tuning.float_layers import Harm, rank_harms, time_shares
from layerscope.measure.tuning.workshop import Workshop
from layerscope.runtime.inputs import InputRequest

_LABEL = "the quantiser"
_SAMPLES_FOR_LAYERS = 2


class Variants:
    def __init__(self, model: Path, folder: Path, calibration: list[Sample], workshop: Workshop) -> None:
        self._model, self._folder, self._workshop = model, folder, workshop
        self._samples = [each.inputs for each in calibration]
        self._files: dict[Quantization, Path] = {}
        self._harms: dict[Quantization, list[Harm]] = {}
        self._prepared = folder / "prepared.onnx"
        self._steps: list[str] = []

    def prepare(self) -> None:
        self._workshop.announce("Preparing to quantise")
        self._steps = self._workshop.do(_LABEL, quantizing.prepare, self._model, self._prepared)

    def file_of(self, how: Quantization) -> Path:
        if how not in self._files:
            path, samples = self._folder / f"quantised-{len(self._files)}.onnx", self._samples
            self._workshop.do(_LABEL, quantizing.quantize, self._prepared, path, how, samples)
            self._files[how] = path
        return self._files[how]

    def harms_of(self, how: Quantization) -> list[Harm]:
        """They are found on calibration samples, so that the other samples stay a fair test."""
        if how not in self._harms:
            self._workshop.announce("Finding the layers that add the error")
            arguments = self._float_model, self.file_of(how), how, self._samples[:_SAMPLES_FOR_LAYERS]
            self._harms[how] = self._workshop.do(_LABEL, rank_harms, *arguments, self._time_shares)
        return self._harms[how]

    def script(self, how: Quantization, output: Path) -> list[str]:
        return quantizing.script(self._model, self._steps, how, output)

    @property
    def _float_model(self) -> ModelSetup:
        return ModelSetup(model=self._prepared, threads=1)

    @cached_property
    def _time_shares(self) -> dict[str, float]:
        setup = replace(self._float_model, inputs=[InputRequest(given=self._samples[0])])
        try:
            return dict(self._workshop.do("the profiler", time_shares, setup))
        except ModelError:  # The errors alone still give an order.
            return {}
