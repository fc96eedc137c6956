"""The true time of each part of an ONNX model, measured with no profiler.

The graph that ONNX Runtime really runs is cut into consecutive parts, and each part becomes a session of its
own. The parts run one after another, each on the tensors that the earlier ones made, so together they do the
model's work and compete for the caches as its layers do. The thread's CPU clock is read between
them, so time that is lost to other processes does not count.
"""

import json
from functools import partial
from itertools import pairwise
from pathlib import Path
from time import perf_counter, thread_time

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime import GraphOptimizationLevel, OrtValue

# The parts share one arena, so that they reuse each other's memory as the layers of one model do.
_CPU = onnxruntime.OrtMemoryInfo(
    "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
)
onnxruntime.create_and_register_allocator(_CPU, None)


def open_session(model, level=GraphOptimizationLevel.ORT_DISABLE_ALL, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.graph_optimization_level = 1, 3, level
    options.add_session_config_entry("session.use_env_allocators", "1")
    for key, value in settings.items():
        setattr(options, key, value)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def save_optimised(model, feed, path):
    """Sessions that each optimise a model can name and order its nodes differently, so all share this."""
    level = GraphOptimizationLevel.ORT_ENABLE_ALL
    open_session(model.SerializeToString(), level, optimized_model_filepath=str(path))
    model = onnx.load(path)
    model.ir_version = 10
    model.graph.ClearField("input")
    model.graph.input.extend(_declaration(name, array) for name, array in feed.items())
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    onnx.save(model, path)
    return path


def _nodes_in_running_order(path, model, feed):
    session = open_session(path, enable_profiling=True, profile_file_prefix=str(path))
    session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    by_event = {f"{node.name}_kernel_time": node for node in model.graph.node}
    return [by_event[event["name"]] for event in events if event["cat"] == "Node"]


class SplitModel:
    def __init__(self, path, feed, parts):
        self._model = onnx.load(path)
        nodes = _nodes_in_running_order(path, self._model, feed)
        cuts = list(pairwise(round(len(nodes) * part / parts) for part in range(parts + 1)))
        self.part_of = {node.name: part for part, cut in enumerate(cuts) for node in nodes[slice(*cut)]}
        self._tensors, self._steps, self._times = dict(feed), [], []
        for start, end in cuts:
            needed = {name for node in nodes[end:] for name in node.input}
            self._add_step(nodes[start:end], needed | {each.name for each in self._model.graph.output})
        # One more step that does next to nothing, to measure what the call itself costs.
        self._add_step([helper.make_node("Size", [next(iter(feed))], ["size"])], {"size"})

    def _add_step(self, nodes, needed):
        read = {name for node in nodes for name in node.input}
        inputs = {name: array for name, array in self._tensors.items() if name in read}
        outputs = [name for node in nodes for name in node.output if name and name in needed]
        graph = helper.make_graph(
            nodes,
            "part",
            [_declaration(name, array) for name, array in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [each for each in self._model.graph.initializer if each.name in read],
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=10)
        session = open_session(model.SerializeToString())
        self._tensors.update(zip(outputs, session.run(outputs, inputs), strict=True))
        # Tensors are bound once, so that a part's time does not grow with the number that cross its ends.
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array))
        for name in outputs:
            binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(self._tensors[name]))
        self._steps.append(partial(session.run_with_iobinding, binding))

    def take_a_turn(self, seconds):
        """The first runs refill the caches, and are not counted."""
        self._run_for(seconds / 2)
        self._times += self._run_for(seconds)

    def _run_for(self, seconds):
        runs, until = [], perf_counter() + seconds
        while perf_counter() < until:
            readings = [thread_time()]
            for step in self._steps:
                step()
                readings.append(thread_time())
            runs.append(readings)
        return runs

    def part_us(self):
        """Each part's time in the usual run: the mean of the runs between the quartiles."""
        times = np.array(sorted(np.diff(self._times), key=sum))
        *parts, call = times[len(times) // 4 : len(times) - len(times) // 4].mean(axis=0) * 1e6
        return np.array(parts) - call


def _declaration(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
