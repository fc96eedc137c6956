"""A deployment replaces the model's file. The session that is already loaded must go on answering."""

import time
from pathlib import Path

import onnx
import onnxruntime
from serving import answer, digest, load, request

options = onnxruntime.SessionOptions()
options.optimized_model_filepath = "optimised.onnx"
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
session = load(options)
Path("optimised.onnx").unlink()

model = onnx.load("planted.onnx")
model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))
onnx.save(model, "planted.onnx")

binding = session.io_binding()
binding.bind_output(session.get_outputs()[0].name)
binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(request(0)))
for number in range(100):
    session.run_with_iobinding(binding)
    print(answer(session, number), digest(binding.copy_outputs_to_cpu()[0]))
    time.sleep(0.005)
