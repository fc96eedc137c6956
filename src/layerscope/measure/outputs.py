"""Runs two models on the same inputs, on any engines, and compares their outputs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from layerscope.analysis.diff.accuracy import differ
from layerscope.analysis.diff.agreement import Array, OutputTally, laid_out_as
from layerscope.analysis.diff.result import Outputs
from layerscope.errors import LayerscopeError, ModelError, UsageError
from layerscope.formats.wording import plural
from layerscope.measure.layer_errors import are_onnx_files, layer_errors
from layerscope.measure.run import ModelSetup
from layerscope.runtime.decoder import phase_inputs
from layerscope.runtime.inputs import InputRequest, Inputs, InputSpec, refused_inputs
from layerscope.runtime.samples import samples_of
from layerscope.runtime.unwatched import unwatched

_SAMPLES_FOR_LAYERS = 4
_ROUNDING = 1e-4
"""A smaller relative error is not worth tracing to a layer."""
_MOST_NAMED = 5


class NotComparableError(UsageError):
    """The two models cannot be given the same inputs, or have no outputs in common."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One run of a model."""

    request: InputRequest
    inputs: dict[str, Array]
    outputs: dict[str, Array]


class LoadedModel:
    """A model that is run for its outputs, and not timed."""

    def __init__(self, setup: ModelSetup) -> None:
        self._requests = setup.inputs
        self.executable = setup.load()
        self._specs = self.executable.input_specs  # A torch module changes them to suit each request.

    def samples(self) -> Iterator[Sample]:
        """Run on each sample of the setup's inputs, or on made-up inputs of each shape."""
        for request in self._requests:
            yield from map(self.run, samples_of(self.executable, request))

    def run(self, request: InputRequest) -> Sample:
        """Run on the first inputs that the model accepts."""
        executable, refusal = self.executable, None
        if request.phase:
            return self._run_phase(request)
        for inputs in executable.input_choices(request):
            arrays = _input_arrays(inputs)
            try:
                with unwatched:
                    outputs = executable.run(executable.bind(inputs.values))
            except ModelError as error:
                refusal = refusal or refused_inputs(executable.input_specs, inputs, error)
                continue
            return Sample(request, arrays, _output_arrays(outputs, executable.output_names))
        raise refusal or ModelError("No inputs could be made for this model. Give them with --inputs.")

    def run_like(self, sample: Sample) -> Sample:
        """Run on another model's inputs. They are matched by name, or else in order."""
        if sample.request.phase:
            return self.run(sample.request)
        # A torch module may take more than arrays, so the same request is used where it gives the same ones.
        with suppress(LayerscopeError):
            own = _input_arrays(next(self.executable.input_choices(sample.request)))
            if own.keys() == sample.inputs.keys() and all(
                np.array_equal(own[k], sample.inputs[k]) for k in own
            ):
                return self.run(sample.request)
        specs = self._specs
        if not all(spec.name in sample.inputs for spec in specs) and len(specs) == len(sample.inputs):
            spare = iter(name for name in sample.inputs if all(name != spec.name for spec in specs))
            names = [spec.name if spec.name in sample.inputs else next(spare) for spec in specs]
        else:
            names = [spec.name for spec in specs]
        if missing := [name for name in names if name not in sample.inputs]:
            raise NotComparableError(f"B takes the input '{missing[0]}', which A does not.")
        given = {
            spec.name: _fitted(sample.inputs[name], spec) for spec, name in zip(specs, names, strict=True)
        }
        try:
            return self.run(InputRequest(given=given))
        except LayerscopeError as error:
            raise NotComparableError(f"B does not take A's inputs. {str(error).splitlines()[0]}") from error

    def _run_phase(self, request: InputRequest) -> Sample:
        """Caches are laid out differently on each engine, so only the next token's logits are compared."""
        executable, decoder = self.executable, self.executable.decoder(request)
        with unwatched:
            bound = phase_inputs(decoder, request, executable.run).values
            logits = decoder.last_logits(bound, executable.run(bound))
        return Sample(request, {}, {"logits": np.array(logits)})

    def close(self) -> None:
        self.executable.close()


def compare_outputs(a: ModelSetup, b: ModelSetup, *, layers: bool = True) -> Outputs:
    """Run both on A's inputs. With `layers`, also find where two ONNX models' difference enters."""
    with closing(LoadedModel(a)) as first, closing(LoadedModel(b)) as second:
        samples = first.samples()
        opening = list(islice(samples, _SAMPLES_FOR_LAYERS))
        outputs = outputs_against(chain(opening, samples), second)
        if differ(outputs) and differ(outputs_against(opening[:1], first)):
            outputs.notes.append("A's own outputs change from run to run, so B may not be at fault.")
            return outputs
    is_exact = all((each.relative_error or 0) < _ROUNDING for each in outputs.outputs) and not differ(outputs)
    if layers and not is_exact and not a.inputs[0].phase and are_onnx_files(a, b):
        try:
            outputs.layers = layer_errors(a, b, [each.inputs for each in opening])
        except LayerscopeError as error:
            outputs.notes.append(f"The layers' tensors were not compared. {str(error).splitlines()[0]}")
        if outputs.layers and {(each.engine or "onnxruntime").lower() for each in (a, b)} != {"onnxruntime"}:
            outputs.notes.append("The layers' errors were measured on ONNX Runtime.")
    return outputs


def outputs_against(samples: Iterable[Sample], model: LoadedModel) -> Outputs:
    """How far the outputs of `model` are from those of the samples, on their inputs."""
    tally, made_up = OutputTally(), True
    for sample in samples:
        tally.add(sample.outputs, model.run_like(sample).outputs)
        made_up &= sample.request.given is None
    agreements = tally.agreements()
    if not any(
        each.cosine is not None or each.top1_agreement is not None or each.broken for each in agreements
    ):
        reasons = [f"'{each.name}' is {each.mismatch or 'empty or all NaN'}." for each in agreements]
        raise NotComparableError(reasons[0] if reasons else "They have no output of the same name or shape.")
    notes = [
        f"Only {side} has {plural(len(names), 'output')}: {', '.join(islice(names, _MOST_NAMED))}."
        for side, names in zip("AB", tally.only_in, strict=True)
        if names
    ]
    return Outputs(samples=tally.samples, made_up=made_up, outputs=agreements, notes=notes)


def _fitted(array: Array, spec: InputSpec) -> Array:
    """An image in the axis order that the input has."""
    if spec.shape is None or not len(spec.shape) == array.ndim == 4:
        return array
    sizes = [size if isinstance(size, int) else None for size in spec.shape]
    for shape in (array.shape, np.moveaxis(array, 1, -1).shape, np.moveaxis(array, -1, 1).shape):
        if all(wanted in (None, size) for wanted, size in zip(sizes, shape, strict=True)):
            return np.asarray(laid_out_as(array, shape), order="C")
    return array


def _input_arrays(inputs: Inputs) -> dict[str, Array]:
    """An engine may hold inputs in a form of its own, and describes its tensors in the same order."""
    arrays = [array for _, array in _leaves(inputs.values, "")]
    return {
        tensor.name or str(at): array
        for at, (tensor, array) in enumerate(zip(inputs.tensors, arrays, strict=False))
    }


def _output_arrays(outputs: Any, names: Iterable[str]) -> dict[str, Array]:
    if names:
        outputs = dict(zip(names, outputs.values() if isinstance(outputs, Mapping) else outputs, strict=True))
    return {path or "output": np.array(array) for path, array in _leaves(outputs, "")}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Array]]:
    """The arrays in nested lists and mappings, each with a name such as `hidden_states.2`."""
    if isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(
                each, f"{path}.{key}" if path else key if isinstance(key, str) else f"output.{key}"
            )
    elif hasattr(value, "detach"):  # A torch tensor. NumPy has no bfloat16.
        tensor = value.detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
        with suppress(TypeError, RuntimeError):  # Sparse, nested and quantised tensors are left out.
            yield path, (tensor.float() if is_narrow else tensor).numpy()
    elif isinstance(value, np.ndarray | np.generic):
        yield path, np.asarray(value)
