"""Real Arm NN can use only gatord's socket. `listen` binds it first, and starts nothing if it cannot."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from layerscope.api.readers import read_profile

from support.command import cli_json, command_line
from support.needs import lacking, need_module
from support.wire import PATIENCE, until

SYSTEM_PYTHON = "/usr/bin/python3"
LAYERS = ["in", "Activation:RELU:0:0", "Activation:SIGMOID:0:1", "Softmax:0:2", "out"]

PROGRAM = """
import sys
import numpy, pyarmnn as armnn

options = armnn.CreationOptions()
options.m_ProfilingOptions.m_EnableProfiling = True
runtime = armnn.IRuntime(options)
print("ready", file=sys.stderr, flush=True)
told = sys.stdin.readline()
parser = armnn.ITfLiteParser()
network = parser.CreateNetworkFromBinaryFile("model.tflite")
backends = [armnn.BackendId("CpuRef")]
optimised, _ = armnn.Optimize(network, backends, runtime.GetDeviceSpec(), armnn.OptimizerOptions())
loaded, _ = runtime.LoadNetwork(optimised)
inputs = armnn.make_input_tensors([parser.GetNetworkInputBindingInfo(0, "in")], [numpy.ones((1, 8), "f4")])
outputs = armnn.make_output_tensors([parser.GetNetworkOutputBindingInfo(0, "out")])
while told:
    runtime.EnqueueWorkload(loaded, inputs, outputs)
    print("ran", file=sys.stderr, flush=True)
    told = sys.stdin.readline()
del runtime
"""


def write_model():
    schema, flatbuffers = need_module("ai_edge_litert.schema_py_generated"), need_module("flatbuffers")

    def table(kind, **fields):
        made = kind()
        vars(made).update(fields)
        return made

    operators = schema.BuiltinOperator
    codes = [operators.RELU, operators.LOGISTIC, operators.SOFTMAX]
    steps = [table(schema.OperatorT, opcodeIndex=i, inputs=[i], outputs=[i + 1]) for i in range(3)]
    steps[2].builtinOptionsType = schema.BuiltinOptions.SoftmaxOptions
    steps[2].builtinOptions = table(schema.SoftmaxOptionsT, beta=1.0)
    tensors = [table(schema.TensorT, name=name, shape=[1, 8]) for name in ("in", "a", "b", "out")]
    model = table(
        schema.ModelT,
        version=3,
        operatorCodes=[table(schema.OperatorCodeT, builtinCode=c, deprecatedBuiltinCode=c) for c in codes],
        subgraphs=[table(schema.SubGraphT, tensors=tensors, operators=steps, inputs=[0], outputs=[3])],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    Path("model.tflite").write_bytes(builder.Output())


@contextmanager
def listening_at_gatord_s_socket():
    """Waits its turn: another run of these tests may have the socket."""
    options = ("--format", "json", "--warmup", 0, "--period", 50)
    arguments = command_line("listen", *options, "--", SYSTEM_PYTHON, "armnn_app.py")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    deadline = time.monotonic() + 5 * PATIENCE
    while True:
        with subprocess.Popen(arguments, text=True, **streams) as process:
            try:
                if "is in use" not in (said := read_until(process, "ready\n")):
                    assert said.endswith("ready\n"), said
                    yield process
                    return
            finally:
                process.kill()
        assert time.monotonic() < deadline, said
        time.sleep(1)


@pytest.fixture
def host():
    """`listen` with its Arm NN program, which has run 7 inferences and waits to be told of more."""
    check = [SYSTEM_PYTHON, "-c", "import pyarmnn"]
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run(check, capture_output=True).returncode:
        lacking("Debian's python3-pyarmnn is not installed")
    write_model()
    Path("armnn_app.py").write_text(PROGRAM)
    with listening_at_gatord_s_socket() as process:
        # Arm NN 20.08 does not lock its networks against an activation, which comes before the first sample.
        until(lambda: inferences_counted() == 0)
        # It throws if its 15 buffers fill, and takes no last sample. So each run waits to be seen.
        for count in range(1, 8):
            run_once(process)
            until(lambda count=count: inferences_counted() == count)
        yield process


def inferences_counted():
    heard = read_profile(Path("armnn_app.lsc"))
    for series in heard.series:
        if series.name == "Inferences run":
            return heard.samples["value"][heard.samples["series"] == series.id].sum()
    return None


def run_once(host):
    print(file=host.stdin, flush=True)
    assert (said := read_until(host, "ran\n")).endswith("ran\n"), said


def read_until(host, text):
    said = ""
    while text not in said and (line := host.stderr.readline()):
        said += line
    return said


def test_a_real_program_under_listen(host):
    output, errors = host.communicate(timeout=PATIENCE)
    assert host.returncode == 0, errors
    report = json.loads(output[output.index("{") :])
    (network,) = report["networks"]
    assert [(each["name"], each["calls"], each["backend"]) for each in network["layers"]] == [
        (name, 7, "CpuRef") for name in LAYERS
    ]
    assert network["connections"] == [[0, 1], [1, 2], [2, 3], [3, 4]]
    assert (network["inferences"], network["engine"], report["complete"]) == (7, "armnn", True)
    totals = {each["name"]: each["total"] for each in report["counters"]}
    assert (totals["Inferences run"], totals["Network loads"]) == (7, 1)


def test_ctrl_c_does_not_abort_a_real_program(host):
    host.send_signal(signal.SIGINT)
    assert "Saved armnn_app.lsc" in read_until(host, "Staying until")
    run_once(host)
    host.communicate(timeout=PATIENCE)
    assert host.returncode == 0
    assert cli_json("report", "armnn_app.lsc")["networks"][0]["inferences"] == 7
