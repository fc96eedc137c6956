"""Whether `diff` tells a change from noise on this machine, and how much of real models it aligns.

The default takes about 45 minutes. Use --trials, --models and --cases for more or less.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep

import harness
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import layerscope as ls

from support.models import onnx_model
from support.staged import branches_model

# Ten equal products. Doubling one adds a tenth to the arithmetic.
WIDTHS = [128] * 10
CHANGED = 6

TOKENS = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), np.ones((1, 32), np.int64))
IMAGE = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
INPUTS = {"minilm": TOKENS, "squeezenet": {"data_0": IMAGE}, "resnet50": {"gpu_0/data_0": IMAGE}}
SLOWDOWNS = {"self": 0.0, "5%": 0.05, "2%": 0.02}
CASES = [*SLOWDOWNS, *(f"busy-{each}" for each in SLOWDOWNS)]
DEFAULT_MODELS = ["small", "minilm", "squeezenet"]
USUAL_SHARE = 0.02
INNER = 512

HALF_BUSY = """
import random, time
while True:
    until = time.monotonic() + random.expovariate(2)
    while time.monotonic() < until:
        pass
    time.sleep(random.expovariate(2))
"""


def timed_diff(a, b, **how):
    began = monotonic()
    diff, seconds = ls.diff(a, b, **how), monotonic() - began
    low, high = diff.interval
    progress = f"{diff.verdict} {low:.3f} to {high:.3f} in {seconds:.0f} s; first: {diff.layers[0].name}"
    print(f"      {progress}", file=sys.stderr, flush=True)
    return diff, seconds


def with_probe(name, rows, path):
    """The model with one more layer, `probe`, whose time is in proportion to `rows`."""
    model = onnx.load(onnx_model(name))
    graph = model.graph
    constants = {
        "probe_shape": np.array([rows, INNER]),
        "probe_weights": np.random.default_rng(0).standard_normal((INNER, INNER), np.float32),
        "probe_row": np.array(0),
    }
    graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in constants.items())
    graph.node.extend(
        [
            helper.make_node("ReduceMean", [graph.output[0].name], ["probe_mean"], "probe_mean", keepdims=0),
            helper.make_node("Expand", ["probe_mean", "probe_shape"], ["probe_in"], "probe_in"),
            helper.make_node("MatMul", ["probe_in", "probe_weights"], ["probe_all"], "probe"),
            helper.make_node("Gather", ["probe_all", "probe_row"], ["probe_out"], "probe_out"),
        ]
    )
    graph.output.append(helper.make_tensor_value_info("probe_out", onnx.TensorProto.FLOAT, [INNER]))
    model.ir_version = max(model.ir_version, 4)
    onnx.save(model, path)
    return path


def rows_that_double(name, folder, trial_rows=4096):
    """How many rows of the probe take as long as the model, timed by ONNX Runtime alone."""
    onnxruntime.set_default_logger_severity(3)
    sessions = [
        onnxruntime.InferenceSession(with_probe(name, rows, folder / f"{rows}.onnx"))
        for rows in (1, trial_rows)
    ]
    times = [[], []]
    for _ in range(8):
        for session, own in zip(sessions, times, strict=True):
            sleep(0.06)  # The other session's threads stop spinning.
            for _ in range(5):
                began = monotonic()
                session.run(None, INPUTS[name])
                own.append(monotonic() - began)
    alone, probed = map(statistics.median, times)
    return trial_rows * alone / (probed - alone)


@contextmanager
def machine(busy):
    with subprocess.Popen([sys.executable, "-c", HALF_BUSY if busy else ""]) as rival:
        try:
            yield
        finally:
            rival.kill()


def real_verdicts(name, cases, trials, folder):
    """With default options. The targets are for a machine with nothing else running."""
    needs_probe = any(SLOWDOWNS[case.removeprefix("busy-")] for case in cases)
    whole = rows_that_double(name, folder) if needs_probe else 0
    for case in cases:
        busy, slowdown = case.startswith("busy-"), SLOWDOWNS[case.removeprefix("busy-")]
        pair = [onnx_model(name)] * 2
        if slowdown:
            shares = USUAL_SHARE, USUAL_SHARE + slowdown * (1 + USUAL_SHARE)
            pair = [with_probe(name, round(whole * each), folder / f"{each}.onnx") for each in shares]
        with machine(busy):
            diffs, seconds = zip(
                *(timed_diff(*pair, inputs=INPUTS[name]) for _ in range(trials)), strict=True
            )
        called = [diff.verdict for diff in diffs]
        detail = ", ".join(f"{each} {called.count(each)}" for each in sorted(set(called)))
        detail += f"; median ratio {statistics.median(diff.ratio for diff in diffs):.3f}"
        detail += f", interval ±{statistics.median((d.interval[1] - d.interval[0]) / 2 for d in diffs):.1%}"
        detail += f", {statistics.median(seconds):.0f} s"
        title, unit = f"{name}, {case}", f"of {trials}"
        if slowdown:
            caught = sum(diff.verdict == "slower" and diff.layers[0].name == "probe" for diff in diffs)
            least = trials * 18 / 20 if case == "5%" else None
            harness.result(
                f"{title}: slower, its layer first", caught, at_least=least, unit=unit, detail=detail
            )
        else:
            least, most = (None, None) if busy else (trials * 16 / 20, trials / 20)
            harness.result(f"{title}: same", called.count("same"), at_least=least, unit=unit, detail=detail)
            alarms = called.count("slower") + called.count("faster")
            harness.result(f"{title}: false alarms", alarms, at_most=most, unit=unit)


def small_verdicts(trials, folder):
    base = branches_model(folder / "base.onnx", WIDTHS)
    slower = branches_model(
        folder / "slower.onnx", [width * (1 + (i == CHANGED)) for i, width in enumerate(WIDTHS)]
    )
    same, changed = [], []
    for _ in range(trials):
        same.append(timed_diff(base, base, threads=1))
        changed.append(timed_diff(base, slower, threads=1))
    called = [diff.verdict for diff, _ in same]
    harness.result(
        "A model against itself, called slower or faster",
        called.count("slower") + called.count("faster"),
        at_most=trials / 20,
        unit=f"of {trials}",
        detail=f"same {called.count('same')}, inconclusive {called.count('inconclusive')}",
    )
    harness.result(
        "One layer adding 10%, called slower with that layer first",
        sum(diff.verdict == "slower" and diff.layers[0].name == f"dense_{CHANGED}" for diff, _ in changed),
        at_least=trials * 19 / 20,
        unit=f"of {trials}",
        detail=f"median ratio {statistics.median(diff.ratio for diff, _ in changed):.3f}",
    )
    seconds = [each for _, each in same + changed]
    seconds.append(timed_diff(base, slower)[1])
    detail = f"median {statistics.median(seconds):.1f} s"
    harness.result(
        "The longest default diff of small models", max(seconds), at_most=30, unit="s", detail=detail
    )


def alignment():
    resnet = onnx_model("resnet50")
    pairs = {
        "MiniLM, float against int8": [(onnx_model(name), None) for name in ("minilm", "minilm_int8")],
        "ResNet-50, ONNX Runtime against OpenVINO": [(resnet, name) for name in ("onnxruntime", "openvino")],
    }
    for title, sides in pairs.items():
        diff = ls.diff(*(ls.run(model, engine=engine, runs=5) for model, engine in sides))
        least = min(diff.a.aligned_share, diff.b.aligned_share)
        harness.result(
            f"{title}: time in aligned groups, on the worse side", 100 * least, at_least=90, unit="%"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="of each kind; 0 measures alignment alone")
    parser.add_argument("--models", nargs="+", choices=["small", *INPUTS], default=DEFAULT_MODELS)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=["self", "5%"], help="for the real models"
    )
    parser.add_argument("--no-alignment", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.models if arguments.trials else ():
        with tempfile.TemporaryDirectory() as folder:
            if name == "small":
                small_verdicts(arguments.trials, Path(folder))
            else:
                real_verdicts(name, arguments.cases, arguments.trials, Path(folder))
    if not arguments.no_alignment:
        alignment()
