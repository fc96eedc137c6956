"""The same small network for every engine, and the real LiteRT models."""

from pathlib import Path

import numpy as np

from layerscope.backends.openvino.engine import shared_core

from support.executorch_models import export
from support.models import package_file
from support.needs import need_module

ENGINES = ("onnxruntime", "litert", "torch", "openvino", "executorch")

# x -> light -> sigmoid -> heavy -> tanh -> last. `heavy` has 94% of the MACs.
ROWS = 64
WIDTHS = {"light": (16, 512), "heavy": (512, 768), "last": (768, 8)}
PLANTED_MACS = {name: ROWS * inputs * outputs for name, (inputs, outputs) in WIDTHS.items()}
PLANTED_NODES = ("light", "sigmoid", "heavy", "tanh", "last")

MEDIAPIPE = {
    "face_detection_full_range_sparse": "face_detection",
    "face_detection_short_range": "face_detection",
    "face_landmark": "face_landmark",
    "hand_landmark_full": "hand_landmark",
    "hand_landmark_lite": "hand_landmark",
    "hand_recrop": "holistic_landmark",
    "iris_landmark": "iris_landmark",
    "palm_detection_full": "palm_detection",
    "palm_detection_lite": "palm_detection",
    "pose_detection": "pose_detection",
    "pose_landmark_full": "pose_landmark",
    "selfie_segmentation": "selfie_segmentation",
    "selfie_segmentation_landscape": "selfie_segmentation",
}


def mediapipe_model(name):
    folder = MEDIAPIPE.get(name, "face_landmark")
    return package_file("mediapipe==0.10.21", f"mediapipe/modules/{folder}/{name}.tflite")


def weights(name):
    shape = WIDTHS[name]
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / np.float32(shape[0] ** 0.5)


def planted_input():
    return np.random.default_rng(0).random((ROWS, WIDTHS["light"][0]), np.float32)


def planted_output():
    hidden = 1 / (1 + np.exp(-planted_input() @ weights("light")))
    return np.tanh(hidden @ weights("heavy")) @ weights("last")


def planted_model(engine, folder):
    """A file that `layerscope run` gives to this engine by its name alone."""
    writers = (planted_onnx, _tflite, _torch, _openvino, _executorch)
    return writers[ENGINES.index(engine)](Path(folder))


def planted_onnx(folder, rows=ROWS):
    onnx = need_module("onnx")
    make, nodes, last = onnx.helper, [], "x"
    for name in PLANTED_NODES:
        op, inputs = ("MatMul", [last, f"{name}.weight"]) if name in WIDTHS else (name.title(), [last])
        nodes.append(make.make_node(op, inputs, [last := f"{name}.out"], name=name))
    graph = make.make_graph(
        nodes,
        "planted",
        [make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [rows, 16])],
        [make.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [rows, 8])],
        [onnx.numpy_helper.from_array(weights(name), f"{name}.weight") for name in WIDTHS],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "planted.onnx")
    return folder / "planted.onnx"


def _tflite(folder):
    need_module("ai_edge_litert")
    from layerscope.backends.litert.builder import ModelBuilder

    builder, width = ModelBuilder(), 16
    last = first = builder.tensor("x", [ROWS, width])
    for name in PLANTED_NODES:
        op, inputs = {"sigmoid": "LOGISTIC", "tanh": "TANH"}.get(name, "FULLY_CONNECTED"), [last]
        if name in WIDTHS:
            width = WIDTHS[name][1]
            inputs += [builder.constant(f"{name}.weight", weights(name).T), -1]
        options = need_module("ai_edge_litert.schema_py_generated").FullyConnectedOptionsT()
        output = builder.tensor(name, [ROWS, width])
        last = builder.operator(op, inputs, output, options=options if name in WIDTHS else None)
    builder.connect([first], [last])
    (folder / "planted.tflite").write_bytes(builder.content())
    return folder / "planted.tflite"


def _openvino(folder):
    openvino = need_module("openvino")
    ops = openvino.opset13
    last = first = ops.parameter([ROWS, 16], np.float32, name="x")
    for name in PLANTED_NODES:
        last = ops.matmul(last, weights(name), False, False) if name in WIDTHS else getattr(ops, name)(last)
        last.set_friendly_name(name)
    openvino.save_model(openvino.Model([last], [first]), folder / "planted.xml", compress_to_fp16=False)
    return folder / "planted.xml"


def planted_module():
    torch = need_module("torch")
    module = torch.nn.Sequential()
    for name in PLANTED_NODES:
        if name in WIDTHS:
            module.add_module(name, layer := torch.nn.Linear(*WIDTHS[name], bias=False))
            layer.weight.data = torch.from_numpy(weights(name).T.copy())
        else:
            module.add_module(name, getattr(torch.nn, name.title())())
    return module.eval(), torch.from_numpy(planted_input())


def _torch(folder):
    need_module("torch")
    (folder / "planted.py").write_text(f"from {__name__} import planted_module as build\n")
    return f"{folder / 'planted.py'}:build"


def _executorch(folder):
    module, x = planted_module()
    return export(folder / "planted.pte", {"forward": (module, (x,))})


def in_float32(engine):
    """Options for `run`. Left to choose, OpenVINO works in bf16 on recent Xeons and in f16 on Arm."""
    return {"precision": "f32"} if engine == "openvino" else {}


def plain_runner(engine, model, threads=1):
    """Load a model as a program would, with no help from us. The result runs it on one input array."""
    if engine == "onnxruntime":
        runtime = need_module("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        session = runtime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda x: session.run(None, {name: x})[0]
    if engine == "openvino":
        need_module("openvino")
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = shared_core().compile_model(model, "CPU", config).create_infer_request()
        return lambda x: request.infer(x)[0]
    if engine == "executorch":
        torch, runtime = need_module("torch"), need_module("executorch.runtime").Runtime.get()
        method = runtime.load_program(model).load_method("forward")
        return lambda x: method.execute([torch.from_numpy(x)])[0].numpy()
    return _interpreter_runner(model, threads) if engine == "litert" else _module_runner()


def _interpreter_runner(model, threads):
    interpreter = need_module("ai_edge_litert.interpreter").Interpreter(str(model), num_threads=threads)
    interpreter.allocate_tensors()
    first = interpreter.get_input_details()[0]["index"]
    outputs = [each["index"] for each in interpreter.get_output_details()]

    def run(x):
        interpreter.set_tensor(first, x)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))[0]  # noqa: RUF015 - a program reads them all

    return run


def _module_runner():
    torch, (module, _) = need_module("torch"), planted_module()

    def run(x):
        with torch.no_grad():
            return module(torch.from_numpy(x)).numpy()

    return run


def network_of(capture):
    (network,) = capture.summary().to_dict()["networks"]
    return network


def is_corrected(basis, notes):
    """A busy machine can spoil the calibration. The times are then as measured, and a note must say so."""
    assert (basis == "measured") == any(note.startswith("Layer times are as measured") for note in notes)
    return basis == "corrected"


def attributed_share(network):
    return sum(layer["share"] for layer in network["layers"] if layer["sources"] or layer["serves"])
