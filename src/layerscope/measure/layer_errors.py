"""Finds the layers at which two ONNX models start to disagree.

Comparing the same tensor in both shows the error so far, which blames whatever passes an error on or
magnifies it. So one model is also run with each such tensor replaced by the other's. What then differs in a
layer's output is the error that the layer itself adds.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from layerscope.analysis.diff.agreement import Array, Arrays, Distance
from layerscope.analysis.diff.result import LayerError
from layerscope.analysis.op_kinds import unquantised_name
from layerscope.backends.onnxruntime.sessions import SessionSetup, engine_reason
from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.measure.run import ModelSetup
from layerscope.runtime.backend import LoadOptions

_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
_QUANTISED_OPS = ("Quantize", "QLinear", "QGemm", "Integer", "NBits")
_CLIPPING = ("Relu", "Clip")
_OWN = "/layerscope_own"
_EXTERNAL_DATA = "session.model_external_initializers_file_folder_path"
_ROUNDING = 1e-5
"""A layer that adds less has only been fused or ordered differently."""


def are_onnx_files(a: ModelSetup, b: ModelSetup) -> bool:
    """Whether they are two different files."""
    paths = {Path(each.model) for each in (a, b) if isinstance(each.model, str | os.PathLike)}
    return len(paths) == 2 and all(path.suffix.lower() == ".onnx" for path in paths)


def layer_errors(a: ModelSetup, b: ModelSetup, samples: Sequence[Arrays]) -> list[LayerError]:
    """For each floating-point tensor that both models have, in order of execution. `samples` are inputs."""
    # Cutting a model at its tensors disables its integer kernels, so cut the less quantised one.
    models = _Model(a), _Model(b)
    reference, other = sorted(models, key=lambda model: model.quantised_nodes)
    pairs = dict(_paired_tensors(reference, other))
    if not pairs:
        raise ModelError("The models have no tensor or node names in common.")
    own = {key: reference.settled(key) for key in pairs}
    theirs = {key: other.readable(name) for key, name in pairs.items()}
    so_far: dict[str, Distance] = defaultdict(Distance)
    added: dict[str, Distance] = defaultdict(Distance)
    run_reference, run_other, run_cut = reference.runner(own), other.runner(theirs), None
    for sample in samples:
        old, new = run_reference(sample), run_other(sample)
        keys = [key for key in own if _are_comparable(old[key], new[key])]
        if not (run_cut or keys):
            raise ModelError("The models have no floating-point tensors of the same name and shape.")
        if run_cut is None:
            cut = {key: old[key].dtype for key in keys}
            reference.cut({own[key]: dtype for key, dtype in cut.items()})
            run_cut = reference.runner({key: own[key] + _OWN for key in cut})
        if cut.keys() <= set(keys):
            alone = run_cut({**sample, **{own[key]: new[key].astype(dtype) for key, dtype in cut.items()}})
            for key in cut:
                order = 1 if reference is models[0] else -1
                so_far[key].add(*(old[key], new[key])[::order])
                added[key].add(*(alone[key], new[key])[::order])
    return [_error(reference, other, key, pairs[key], added, so_far[key]) for key in added]


def _are_comparable(old: Any, new: Any) -> bool:
    """A sequence of tensors is a list."""
    if isinstance(old, list) or isinstance(new, list):
        return False
    return bool(old.dtype.kind == new.dtype.kind == "f" and old.shape == new.shape and old.size)


def _error(
    reference: "_Model", other: "_Model", key: str, twin: str, added: Mapping[str, Distance], so_far: Distance
) -> LayerError:
    nodes = {_name(node): node for node in reference.nodes_since(key, added.keys())}
    maker = unquantised_name(_name(other.producer[twin]))
    named = (each for each in (maker, *nodes) if each in nodes and nodes[each].op_type not in _CLIPPING)
    name = next(named, next(iter(nodes)))
    error = added[key].relative_error
    return LayerError(
        name=name,
        op=nodes[name].op_type,
        tensor=key,
        sources=list(reversed(nodes)),
        added_error=0.0 if error is not None and error < _ROUNDING else error,
        added_broken=added[key].broken,
        error=so_far.relative_error,
        cosine=so_far.cosine,
    )


def _name(node: Any) -> str:
    return str(node.name or node.output[0])


def _paired_tensors(reference: "_Model", other: "_Model") -> Iterator[tuple[str, str]]:
    """Tensors are paired by name, or else by the name of the node that makes them."""
    named = {key: twin for key in reference.activations if (twin := other.twin_of(key))}
    makers = {key: unquantised_name(_name(other.producer[twin])) for key, twin in named.items()}
    alike = sum(unquantised_name(_name(reference.producer[key])) == name for key, name in makers.items())
    if alike < len(named) / 3:  # Two exports may give one number to unrelated tensors.
        named = {key: twin for key, twin in named.items() if not key.rpartition("_")[2].isdecimal()}
    taken = set(named.values())
    by_node = {node.name: node for node in other.nodes if node.name and taken.isdisjoint(node.output)}
    for key in reference.activations:
        node = reference.producer[key]
        twin_node = by_node.get(node.name)
        if key in named:
            yield key, named[key]
        elif node.op_type in _CLIPPING and not twin_node and (folded := other.twin_of(node.input[0])):
            if folded.endswith("_quantized"):  # The integer layer before it has taken over the activation.
                yield key, folded
        elif twin_node and twin_node.op_type == node.op_type and key == node.output[0]:
            yield key, twin_node.output[0]


class _Model:
    """An ONNX model that can be edited to show its tensors, and to take them as inputs."""

    def __init__(self, setup: ModelSetup) -> None:
        self._onnx, self._setup = require("onnx", "onnx"), setup
        self._proto = self._onnx.load(setup.model, format="protobuf", load_external_data=False)
        graph = self._proto.graph
        self.nodes = list(graph.node)
        self._weights = {each.name for each in graph.initializer}
        self._inputs = [each.name for each in graph.input if each.name not in self._weights]
        self.producer = {key: node for node in self.nodes for key in node.output if key}
        self._consumers = defaultdict(list)
        self._varying = set(self._inputs)
        for node in self.nodes:
            for key in node.input:
                self._consumers[key].append(node)
            has_body = any(each.HasField("g") for each in node.attribute)
            if has_body or not self._varying.isdisjoint(node.input):
                self._varying.update(filter(None, node.output))
        self.activations = [
            key
            for key, node in self.producer.items()
            if key in self._varying
            and node.op_type not in (_QUANTISE, _DEQUANTISE)
            # Skip tensors read only by Relu or Clip: a quantiser keeps only the range that they pass, which
            # is not an error.
            and not (self._consumers[key] and all(each.op_type in _CLIPPING for each in self._consumers[key]))
        ]
        self.quantised_nodes = sum(
            any(part in node.op_type for part in _QUANTISED_OPS) for node in self.nodes
        )

    def twin_of(self, key: str) -> str | None:
        """What this model calls another's tensor. ONNX Runtime's quantiser adds these endings."""
        for name in (f"{key}_QuantizeLinear_Input", f"{key}_quantized", key):
            if name in self.producer and self.producer[name].op_type not in (_QUANTISE, _DEQUANTISE):
                is_integer = name == f"{key}_quantized"
                if not is_integer or (
                    f"{key}_scale" in self._weights and f"{key}_zero_point" in self._weights
                ):
                    return name
        return None

    def settled(self, key: str) -> str:
        """The tensor after any quantising and dequantising that all its readers see."""
        match self._consumers[key]:
            case [node] if node.op_type == _QUANTISE:
                after = (each for each in self._consumers[node.output[0]] if each.op_type == _DEQUANTISE)
                return next((str(each.output[0]) for each in after), key)
        return key

    def readable(self, key: str) -> str:
        """The tensor as real numbers. This adds a node if the model has it only as integers."""
        stem = key.removesuffix("_quantized")
        if stem == key or f"{stem}_scale" not in self._weights:
            return self.settled(key)
        inputs = [key, f"{stem}_scale", f"{stem}_zero_point"]
        self._proto.graph.node.append(self._onnx.helper.make_node(_DEQUANTISE, inputs, [key + _OWN]))
        return key + _OWN

    def nodes_since(self, key: str, earlier: Iterable[str]) -> list[Any]:
        """The nodes between the `earlier` tensors and this one, last first."""
        nodes, seen = [self.producer[key]], {key}
        for node in nodes:
            for each in node.input:
                if (
                    each in self._varying
                    and each in self.producer
                    and each not in seen
                    and each not in earlier
                ):
                    seen.add(each)
                    nodes.append(self.producer[each])
        return nodes

    def cut(self, dtypes: Mapping[str, Any]) -> None:
        """Make these tensors inputs. What the model itself makes of each gets another name."""
        edited, helper = type(self._proto)(), self._onnx.helper
        edited.CopyFrom(self._proto)
        for node in edited.graph.node:
            node.output[:] = [key + _OWN if key in dtypes else key for key in node.output]
        edited.graph.input.extend(
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(dtype), None)
            for key, dtype in dtypes.items()
        )
        del edited.graph.value_info[:]
        self._proto, self._inputs = edited, [*self._inputs, *dtypes]

    def runner(self, tensors: Mapping[str, str]) -> Any:
        """A function from inputs to the values of `tensors`, under their keys."""
        names, inputs = list(dict.fromkeys(tensors.values())), self._inputs
        del self._proto.graph.output[:]
        self._proto.graph.output.extend(self._onnx.ValueInfoProto(name=name) for name in names)
        is_own_engine = (self._setup.engine or "onnxruntime").lower() == "onnxruntime"
        options = {key: str(value) for key, value in self._setup.options.items() if is_own_engine}
        options[_EXTERNAL_DATA] = str(Path(self._setup.model).absolute().parent)
        setup = SessionSetup.parse(LoadOptions(threads=self._setup.threads, options=options))
        session = setup.open(self._proto.SerializeToString(), setup.session_options())

        def run(sample: Arrays) -> dict[str, Array]:
            try:
                values = dict(
                    zip(names, session.run(names, {key: sample[key] for key in inputs}), strict=True)
                )
            except Exception as error:
                raise ModelError(f"With them as outputs, a model failed: {engine_reason(error)}") from error
            return {key: values[name] for name, key in zip(tensors.values(), tensors, strict=True)}

        return run
