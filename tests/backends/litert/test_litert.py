"""What is particular to LiteRT: alignment, partial delegation, signatures, and an ABI that drifts."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerscope as ls
from layerscope.backends.litert import native, profiler
from layerscope.backends.litert.builder import ModelBuilder, tiny_chain
from layerscope.engine import try_in_subprocess
from layerscope.formats.xnnpack import alignment
from layerscope.graph import Node

from support.command import cli_process, refusal
from support.engine_models import network_of, planted_model
from support.needs import need_module

schema = need_module("ai_edge_litert.schema_py_generated")
interpreter_api = need_module("ai_edge_litert.interpreter")

BUILTIN = {"kernels": "builtin"}

pytestmark = pytest.mark.usefixtures("uncalibrated")


def save(builder):
    Path("model.tflite").write_bytes(builder.content())
    return "model.tflite"


def measure(model, **how):
    return network_of(ls.run(model, runs=4, warmup=1, **how))


def table(network, *columns):
    return [tuple(layer[column] for column in columns) for layer in network["layers"]]


def sources(network):
    return [list(layer["sources"]) for layer in network["layers"]]


def dense(builder, name, source, rows, inputs, outputs, dtype="float32", weights="float32"):
    matrix = builder.constant(f"{name}/weights", np.ones((outputs, inputs), weights))
    result = builder.tensor(name, [rows, outputs], dtype)
    options = schema.FullyConnectedOptionsT()
    return builder.operator("FULLY_CONNECTED", [source, matrix, -1], result, options=options)


def unary(builder, op, name, source, shape=(4, 8)):
    return builder.operator(op, [source], builder.tensor(name, shape))


def cumsum(builder, name, source):
    """An operator that XNNPACK does not have."""
    axis = builder.constant(f"{name}/axis", np.array(1, np.int32))
    return builder.operator(
        "CUMSUM", [source, axis], builder.tensor(name, [4, 8]), options=schema.CumsumOptionsT()
    )


def quantise(builder, tensor, scale):
    parameters = builder.subgraph.tensors[tensor].quantization = schema.QuantizationParametersT()
    parameters.scale, parameters.zeroPoint = [scale], [0]


def add_signature(builder, key, inputs, outputs):
    signature = schema.SignatureDefT()
    signature.signatureKey, signature.subgraphIndex = key, len(builder.model.subgraphs) - 1
    signature.inputs = [schema.TensorMapT(name, tensor) for name, tensor in inputs.items()]
    signature.outputs = [schema.TensorMapT(name, tensor) for name, tensor in outputs.items()]
    builder.connect(inputs.values(), outputs.values())
    builder.model.signatureDefs = [*(builder.model.signatureDefs or []), signature]


def two_signatures():
    builder = ModelBuilder()
    image = builder.tensor("encode_image:0", [4, 8])
    add_signature(builder, "encode", {"image": image}, {"code": dense(builder, "encoder", image, 4, 8, 2)})
    builder.add_subgraph()
    scale, code = builder.tensor("decode_scale:0", [4, 8]), builder.tensor("decode_code:0", [4, 2])
    decoded = dense(builder, "decoder", code, 4, 2, 8)
    scaled = builder.operator("SUB", [decoded, scale], builder.tensor("shifted", [4, 8]))
    add_signature(builder, "decode", {"scale": scale, "code": code}, {"image": scaled, "bare": decoded})
    return save(builder)


def test_xnnpack_names_are_marked_as_inferred_and_builtin_ones_are_not(tmp_path):
    model = planted_model("litert", tmp_path)
    default, builtin = measure(model), measure(model, options={"kernels": "Builtin"})
    assert set(table(default, "backend", "inferred")) == {("XNNPACK", True)}
    assert set(table(builtin, "backend", "inferred")) == {("builtin", False)}
    assert (default["laid_out"], builtin["laid_out"]) == (True, False)
    assert [each for each in sources(default) if each] == sources(builtin)


def test_what_the_delegate_left_is_shown_and_the_rest_is_matched_in_the_order_that_it_ran():
    # In the file `side` comes after `after`. It runs before it, in the first delegated stretch.
    builder = ModelBuilder()
    x = builder.tensor("x", [4, 8])
    after = unary(builder, "TANH", "after", cumsum(builder, "running", unary(builder, "ABS", "before", x)))
    builder.connect([x], [after, unary(builder, "TANH", "side", x)])
    network = measure(save(builder))
    assert sources(network) == [["before"], ["side"], ["running"], ["after"]]
    assert [backend for (backend,) in table(network, "backend")] == [
        "XNNPACK",
        "XNNPACK",
        "builtin",
        "XNNPACK",
    ]
    assert sorted(map(tuple, network["connections"])) == [(0, 2), (2, 3)]
    assert "XNNPACK left 1 operator to the builtin kernels: CUMSUM." in network["notes"]


def test_laid_out_kernels_lie_in_order_inside_their_run(tmp_path):
    recording = ls.run(planted_model("litert", tmp_path), runs=3, warmup=1)._data
    for run in recording.inferences[recording.inferences["profiled"]]:
        rows = recording.executions[recording.executions["inference"] == run["number"]]
        ends = rows["start"] + rows["duration"]
        assert (rows["start"][1:] == ends[:-1]).all()
        assert run["start"] <= rows["start"][0] < ends[-1] <= run["start"] + run["duration"]


def test_a_fused_pad_and_activation_go_with_their_convolution():
    builder = ModelBuilder()
    x = builder.tensor("x", [1, 8, 8, 3])
    amounts = builder.constant("amounts", np.array([[0, 0], [1, 1], [1, 1], [0, 0]], np.int32))
    padded = builder.operator("PAD", [x, amounts], builder.tensor("pad", [1, 10, 10, 3]))
    kernel = builder.constant("kernel", np.ones((5, 3, 3, 3), np.float32))
    inputs = [padded, kernel, builder.constant("bias", np.ones(5, np.float32))]
    options = schema.Conv2DOptionsT(padding=schema.Padding.VALID, strideW=1, strideH=1)
    conv = builder.operator(
        "CONV_2D", inputs, builder.tensor("block/conv;other/bias", [1, 8, 8, 5]), options=options
    )
    builder.connect([x], [unary(builder, "RELU", "relu", conv, [1, 8, 8, 5])])
    network = measure(save(builder))
    assert sources(network) == [["block/conv;other/bias", "pad", "relu"]]
    assert table(network, "op", "macs", "module") == [("CONV_2D", 8 * 8 * 5 * 27, "block")]


@pytest.mark.parametrize("options", [{}, BUILTIN])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_model(options, dtype):
    builder = ModelBuilder()
    x = builder.tensor("x", [4, 32], dtype)
    product = dense(builder, "dense", x, 4, 32, 8, dtype, dtype)
    for tensor, scale in ((x, 0.1), (x + 1, 0.1), (product, 2.0)):
        quantise(builder, tensor, scale)
    builder.connect([x], [unary(builder, "DEQUANTIZE", "floats", product)])
    network = measure(save(builder), options=options)
    named = [layer for layer in network["layers"] if layer["sources"]]
    assert [(each["sources"][0], each["macs"]) for each in named] == [("dense", 4 * 32 * 8), ("floats", 0)]
    assert named[0]["bytes"] == 4 * 32 + 32 * 8 + 4 * 8


def test_the_kernel_that_quantises_an_input_at_run_time_serves_its_product():
    builder = ModelBuilder()
    x = builder.tensor("x", [4, 32])
    product = dense(builder, "dense", unary(builder, "ABS", "abs", x, [4, 32]), 4, 32, 8, weights="int8")
    quantise(builder, product - 1, 0.1)
    builder.connect([x], [product])
    network = measure(save(builder))
    assert [each for each in sources(network) if each] == [["abs"], ["dense"]]
    assert {tuple(layer["serves"]) for layer in network["layers"] if not layer["sources"]} == {("dense",)}


def test_the_first_signature_is_the_default_and_the_others_are_named():
    network = measure(two_signatures())
    assert network["settings"]["signature"] == "encode"
    assert [each["name"] for each in network["inputs"]] == ["image"]
    assert [each for each in sources(network) if each] == [["encoder"]]
    assert any("signature=KEY: decode" in note for note in network["notes"])


@pytest.mark.parametrize("options", [{}, BUILTIN])
def test_another_signature_can_be_chosen(options):
    network = measure(two_signatures(), options={"signature": "decode", **options})
    assert [each for each in sources(network) if each] == [["decoder"], ["shifted"]]
    assert not network["removed"]


def test_bad_option_values_list_the_good_ones():
    assert "encode, decode" in refusal("run", two_signatures(), "--option", "signature=train")
    assert "xnnpack, builtin" in refusal("run", two_signatures(), "--option", "kernels=gpu")


@pytest.mark.parametrize("options", [{}, BUILTIN])
def test_work_follows_the_shapes_that_really_ran(options):
    builder = ModelBuilder()
    x = builder.tensor("x", [1, 8])
    builder.connect([x], [dense(builder, "second", dense(builder, "first", x, 1, 8, 16), 1, 16, 2)])
    builder.subgraph.tensors[x].shapeSignature = [-1, 8]
    network = measure(save(builder), shapes={"x": (50, 8)}, options=options)
    assert [macs for (macs,) in table(network, "macs") if macs] == [50 * 8 * 16, 50 * 16 * 2]


def test_a_model_that_cannot_run_at_its_stored_size_runs_at_a_real_one():
    builder = ModelBuilder()
    x, shape = builder.tensor("x", [1, 1]), builder.constant("shape", np.array([-1, 8], np.int32))
    rows = builder.operator("RESHAPE", [x, shape], builder.tensor("rows", [1, 8]))
    builder.connect([x], [dense(builder, "dense", rows, 1, 8, 2)])
    builder.subgraph.tensors[x].shapeSignature = [1, -1]
    assert measure(save(builder), shapes={"x": (1, 40)})["macs"] == 5 * 8 * 2


def test_a_model_with_random_outputs_has_layers():
    builder = ModelBuilder()
    x, shape = builder.tensor("x", [4, 8]), builder.constant("shape", np.array([4, 8], np.int32))
    noise = builder.operator(
        "RANDOM_UNIFORM", [shape], builder.tensor("noise", [4, 8]), options=schema.RandomOptionsT()
    )
    builder.connect([x], [builder.operator("ADD", [x, noise], builder.tensor("sum", [4, 8]))])
    assert sources(measure(save(builder))) == [["noise"], ["sum"]]


def test_generated_token_ids_fit_the_table():
    builder = ModelBuilder()
    ids, rows = builder.tensor("ids", [64], "int32"), builder.constant("rows", np.ones((1, 8), np.float32))
    lookup = builder.operator("EMBEDDING_LOOKUP", [ids, rows], builder.tensor("lookup", [64, 8]))
    builder.connect([ids], [lookup])
    assert sources(measure(save(builder))) == [["lookup"]]


@pytest.mark.parametrize("options", [{}, BUILTIN])
def test_a_loop_body_is_counted_once_for_each_turn_and_not_again_in_the_loop(options):
    builder = ModelBuilder()

    def state():
        return [builder.tensor("count", [1], "int32"), builder.tensor("x", [256, 256])]

    start = [builder.constant("zero", np.zeros(1, np.int32)), builder.tensor("x", [256, 256])]
    ends = [builder.tensor("loop", [1], "int32"), builder.tensor("result", [256, 256])]
    builder.operator("WHILE", start, *ends, options=schema.WhileOptionsT(1, 2))
    builder.connect(start[1:], ends[1:])
    builder.add_subgraph()
    inputs, limit = state(), builder.constant("limit", np.array([3], np.int32))
    builder.connect(
        inputs, [builder.operator("LESS", [inputs[0], limit], builder.tensor("more", [1], "bool"))]
    )
    builder.add_subgraph()
    inputs, one = state(), builder.constant("one", np.ones(1, np.int32))
    count = builder.operator("ADD", [inputs[0], one], builder.tensor("next", [1], "int32"))
    builder.connect(inputs, [count, dense(builder, "step", inputs[1], 256, 256, 256)])

    capture = ls.run(save(builder), runs=4, warmup=1, options=options)
    network, rows = network_of(capture), capture._data.executions
    layers = {layer["sources"][0]: layer for layer in network["layers"] if layer["sources"]}
    calls = {name: layer["calls"] / network["profiled_inferences"] for name, layer in layers.items()}
    assert calls == {"loop": 1, "more": 4, "next": 3, "step": 3}
    assert network["macs"] == 3 * 256**3
    # The profiler's own work around each turn is nobody's.
    assert 0 < rows["self_time"].sum() < rows["duration"][rows["layer"] == 0].sum()
    assert network["unattributed_us"] > 0


def matches(tags, *ops):
    nodes = [Node(name=op, op=op) for op in ops]
    return [[nodes.index(each) for each in found] for found in alignment.align(tags, nodes)]


def test_a_kernel_that_may_be_either_of_two_operators_lists_both():
    tags = ["Convolution (NHWC, F32) IGEMM", "Add (ND)", "Softmax (NC, F32)"]
    assert matches(tags, "CONV_2D", "ADD", "ADD", "SOFTMAX") == [[0], [1, 2], [3]]


def test_a_kernel_of_unknown_kind_matches_nothing_and_upsets_nothing():
    assert matches(["Add (ND)", "Novel (NC)", "TanH (NC)"], "ADD", "TANH") == [[0], [], [1]]


STEPS = [
    # Operators, the kernels that XNNPACK makes of them, and which operator each kernel runs.
    (["CONV_2D", "RELU"], [("Fully Connected (NC, F32) GEMM", 0)]),
    (["PAD", "DEPTHWISE_CONV_2D"], [("Convolution (NHWC, F32) DWConv", 1)]),
    (["ADD", "RELU"], [("Add (ND)", 0), ("Clamp (NC)", 1)]),
    (["MUL"], [("Multiply (ND)", 0), ("Clamp (NC)", None)]),
    (["FULLY_CONNECTED"], [("Convert (NC, F32, QD8)", None), ("Fully Connected (NC, QD8, F32, QC8W)", 0)]),
    (["CONCATENATION"], []),
    (["LOGISTIC"], [("Sigmoid (NC)", 0)]),
]


@given(st.lists(st.sampled_from(STEPS), max_size=30))
def test_alignment_recovers_the_true_operator_of_every_kernel(steps):
    ops, tags, truth = [], [], []
    for step_ops, kernels in steps:
        tags += [tag for tag, _ in kernels]
        truth += [[] if at is None else [len(ops) + at] for _, at in kernels]
        ops += step_ops
    assert matches(tags, *ops) == truth


def test_a_stretch_too_long_to_align_keeps_its_times_and_says_why(monkeypatch, tmp_path):
    monkeypatch.setattr(alignment, "MOST_PAIRS", 4)
    network = measure(planted_model("litert", tmp_path))
    assert network["layers"]
    assert not any(sources(network))
    assert not network["removed"]
    assert any("Too many operators" in note for note in network["notes"])


def assert_whole_inferences_only(network, cause):
    assert network["latency"]["count"] == 4
    assert not network["layers"]
    (note,) = (each for each in network["notes"] if each.startswith("Whole inferences only"))
    assert cause in note


@pytest.fixture
def chain():
    Path("chain.tflite").write_bytes(tiny_chain(4))
    return "chain.tflite"


@pytest.mark.parametrize("words", [5, 7])
def test_events_of_another_size_give_no_layers(monkeypatch, chain, words):
    fields = [(name, native.EVENT[name]) for name in native.EVENT.names]
    changed = [(name, np.uintp, words) if name == "memory" else (name, kind) for name, kind in fields]
    monkeypatch.setattr(native, "EVENT", np.dtype(changed, align=True))
    assert_whole_inferences_only(measure(chain), "layout")


def test_a_library_that_ignores_the_choice_of_kernels_gives_no_layers(monkeypatch, chain):
    texts = native._option_texts
    monkeypatch.setattr(native, "_option_texts", lambda settings: texts(settings)[:1])
    assert_whole_inferences_only(measure(chain, options=BUILTIN), "other kernels")


def test_a_library_without_our_functions_gives_no_layers(monkeypatch, chain):
    monkeypatch.setattr(native, "_library", object)
    assert_whole_inferences_only(measure(chain), "has no LiteRt")


def test_a_library_that_computes_something_else_gives_no_layers(monkeypatch, chain):
    run = native.NativeModel.run
    monkeypatch.setattr(native.NativeModel, "run", lambda self, inputs: run(self, {"x": inputs["x"] * 2}))
    assert_whole_inferences_only(measure(chain), "another 't3'")


@pytest.fixture
def untested_version(monkeypatch):
    monkeypatch.setattr(profiler, "TESTED_VERSION", "0.0")
    try_in_subprocess.cache_clear()


def test_an_untested_version_that_passes_its_trial_is_used(untested_version, chain):
    assert sources(measure(chain)) == [["t0"], ["t1"], ["t2"], ["t3"]]
    assert try_in_subprocess.cache_info().misses == 1


def test_an_untested_version_that_crashes_in_its_trial_is_not(untested_version, monkeypatch, chain):
    monkeypatch.setattr(profiler, "try_library", os.abort)
    assert_whole_inferences_only(measure(chain), "crashed")


def test_a_model_cut_short_anywhere_is_refused(tmp_path):
    content = planted_model("litert", tmp_path).read_bytes()
    for length in (6, 40, 300, len(content) // 2, len(content) - 20):
        Path("cut.tflite").write_bytes(content[:length])
        assert "cut.tflite" in refusal("run", "cut.tflite")


def test_the_engines_log_stays_off_the_terminal(chain):
    result = cli_process("run", chain, "--runs", 2)
    assert "t3" in result.stdout
    assert "INFO" not in result.stderr
    assert "WARNING" not in result.stderr


def test_profile_times_each_signature_as_a_network_of_its_own():
    model, inputs = two_signatures(), {"scale": np.ones((4, 8), "f"), "code": np.ones((4, 2), "f")}
    with ls.profile("app.lsc"):
        interpreter = interpreter_api.Interpreter(model_path=model)
        interpreter.get_signature_runner("encode")(image=inputs["scale"])
        for _ in range(3):
            interpreter.get_signature_runner("decode")(**inputs)
    networks = ls.load("app.lsc").summary().to_dict()["networks"]
    found = [(each["name"], each["inferences"]) for each in networks]
    assert found == [("model:encode", 1), ("model:decode", 3)]


def test_profile_times_a_compiled_model_however_it_is_called_and_then_lets_go():
    compiled_model = need_module("ai_edge_litert.compiled_model").CompiledModel
    before = dict(vars(compiled_model))
    with ls.profile("app.lsc"):
        model = compiled_model.from_file(two_signatures())
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        model.run_by_index(0, inputs, outputs)
        model.run_by_name(
            signature_key="encode", input_map={"image": inputs[0]}, output_map={"code": outputs[0]}
        )
    network = network_of(ls.load("app.lsc"))
    assert (network["name"], network["inferences"]) == ("model:encode", 2)
    assert dict(vars(compiled_model)) == before


def test_a_call_that_fails_is_the_programs_own_error_and_no_inference(chain):
    with ls.profile("app.lsc"), pytest.raises(RuntimeError, match="not ready"):
        interpreter_api.Interpreter(chain).invoke()
    summary = ls.load("app.lsc").summary()
    assert ([each.inferences for each in summary.networks], summary.notes) == ([0], [])
