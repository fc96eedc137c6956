"""`tune` against an exhaustive search of the same choices, and its ratio against a plain script's.

    python benchmarks/bench_tune.py [MODEL ...] [--seconds 120] [--threads N] [--work FOLDER] [--stage STAGE]

The exhaustive search and the plain script use the engines alone. Each stage keeps its result in the work
folder, so the stages can be run one at a time; `--threads` fixes the thread count on both sides. With
`--threads 1` the exhaustive search ranks by CPU time, so that it tolerates a busy machine.
"""

import argparse
import itertools
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from harness import result
from tuning_cases import CASES, case

MIN_COSINE = 0.99
GIVEN = 16
"""`tune` gets this many samples. The rest show whether its choice holds on inputs that it never saw."""
LEVELS = ("ORT_ENABLE_ALL", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC", "ORT_DISABLE_ALL")
FINALISTS, LOADS, TURNS = 3, 8, 5

ONNXRUNTIME = """
import onnxruntime as ort
options = ort.SessionOptions()
options.log_severity_level = 4
options.intra_op_num_threads = {threads}
options.graph_optimization_level = ort.GraphOptimizationLevel.{arithmetic}
options.add_session_config_entry("session.intra_op.allow_spinning", "{eager:d}")
session = ort.InferenceSession({model!r}, options)
outputs = session.run(None, inputs)
"""
OPENVINO = """
import openvino as ov
config = {{"INFERENCE_NUM_THREADS": {threads}}}
config |= {{"INFERENCE_PRECISION_HINT": "f32"}} if "{arithmetic}" == "f32" else {{}}
config |= {{}} if {eager} else {{"ENABLE_CPU_PINNING": "NO"}}
request = ov.compile_model({model!r}, "CPU", config).create_infer_request()
outputs = request.infer(inputs)
"""
TIMING = """
import statistics, sys, time, numpy
inputs, code = dict(numpy.load(sys.argv[1])), sys.argv[2].strip()
exec(code)
call = compile(code.splitlines()[-1], "", "exec")
print(0, flush=True)
for _ in sys.stdin:
    times, began = [], time.perf_counter()
    while (start := time.perf_counter()) < began + 0.12 or len(times) < 3:
        exec(call)
        times.append(time.perf_counter() - start)
    time.sleep(0.08)  # Until its threads stop spinning.
    print(statistics.median(times[len(times) // 4 :]), flush=True)
"""


def code_of(engine, model, arithmetic, threads=0, eager=True):
    template = ONNXRUNTIME if engine == "onnxruntime" else OPENVINO
    return template.format(model=str(model), arithmetic=arithmetic, threads=threads, eager=eager)


def runner(code, inputs):
    """The last line of the code is the inference."""
    names, call = {"inputs": inputs}, compile(code.strip().splitlines()[-1], "", "exec")
    exec(code, names)

    def run(inputs):
        names["inputs"] = inputs
        exec(call, names)
        return names["outputs"][0]

    return run


def worst_cosine(run, reference, samples, give_up_below=-1):
    worst = 1.0
    for sample in samples:
        a, b = (each(sample).astype(np.float64).ravel() for each in (reference, run))
        worst = min(worst, float(np.nan_to_num(a @ b / np.linalg.norm(a) / np.linalg.norm(b))))
        if worst < give_up_below:
            break
    return worst


def quantised_models(model, calibration, work):
    import onnx
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        def __init__(self):
            self.remaining = iter(calibration)

        def get_next(self):
            return next(self.remaining, None)

    logging.disable()
    proto, prepared = onnx.load(model), work / "prepared.onnx"
    if proto.opset_import[0].version < 13:
        proto = onnx.version_converter.convert_version(proto, 13)
    onnx.save(proto, prepared)
    q.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    for mode, per_channel, kind in itertools.product(("static", "dynamic"), (1, 0), ("QUInt8", "QInt8")):
        path, how = work / f"{mode}-{per_channel}-{kind}.onnx", {"per_channel": bool(per_channel)}
        if not path.exists() and mode == "static":
            q.quantize_static(prepared, path, Reader(), activation_type=q.QuantType[kind], **how)
        elif not path.exists():
            how["op_types_to_quantize"] = ["MatMul", "Attention", "LSTM"]
            q.quantize_dynamic(prepared, path, weight_type=q.QuantType[kind], **how)
        yield path


def accuracy(model, files, samples, work, arguments):
    """Every model, engine and arithmetic that reaches the cosine. Threads do not change the outputs."""
    reference = runner(code_of("onnxruntime", model, LEVELS[0], 1), samples[0])
    arithmetics = [*(("onnxruntime", each) for each in LEVELS), ("openvino", "default"), ("openvino", "f32")]
    accurate = []
    for path in (model, *quantised_models(model, samples[:GIVEN:2], work)):
        for engine, arithmetic in arithmetics:
            try:
                run = runner(code_of(engine, path, arithmetic, 1), samples[0])
            except Exception:  # An engine may lack a quantised operator.
                continue
            if worst_cosine(run, reference, samples[1:GIVEN:2], MIN_COSINE) >= MIN_COSINE:
                accurate.append((engine, str(path), arithmetic))
    return accurate


def exhaustive(model, files, samples, work, arguments):
    """Every accurate setting, fastest first."""
    cores = len(os.sched_getaffinity(0))
    counts = sorted({0, cores, max(cores // 2, 1), *(1 << each for each in range(cores.bit_length()))})
    counts, timed = [arguments.threads] if arguments.threads else counts, []
    clock = process_time if counts == [1] else perf_counter
    for setting, threads, eager in itertools.product(read(work, "accuracy"), counts, (True, False)):
        if (setting[0], threads, eager) != ("onnxruntime", 1, False):
            run, times = runner(code_of(*setting, threads, eager), samples[0]), []
            best = min(timed, default=[1])[0]
            while len(times) < 12 and (len(times) < 2 or min(times) < 1.6 * best):
                start = clock()
                run(samples[0])
                times.append(clock() - start)
            timed.append((statistics.median_low(times), [*setting, threads, eager]))
            del run
    return sorted(timed)


def tune(model, files, samples, work, arguments):
    import layerscope as ls

    (saved := work / "best.onnx").unlink(missing_ok=True)
    tuning = ls.tune(
        model,
        inputs=samples[:GIVEN],
        quantize=True,
        seconds=arguments.seconds,
        threads=arguments.threads,
        save_model=saved,
    )
    print(tuning.render(top=0, width=130))
    return tuning.to_dict()


def time_in_turn(codes, inputs):
    """A row of latencies for each turn, from a plain script for each piece of code."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        commands = ([sys.executable, "-c", TIMING, inputs, code] for code in codes)
        scripts = [stack.enter_context(subprocess.Popen(each, **pipes)) for each in commands]
        for script in scripts:
            script.stdout.readline()

        def latency(script):
            print(file=script.stdin, flush=True)
            return float(script.stdout.readline())

        return [[latency(script) for script in scripts] for _ in range(TURNS)]


def compare(model, files, samples, work, arguments):
    tuning, searched = read(work, "tune"), read(work, "exhaustive")
    baseline = code_of("onnxruntime", model, LEVELS[0], arguments.threads or 0)
    codes = [baseline, tuning["code"], *(code_of(*setting) for _, setting in searched[:FINALISTS])]
    rounds = np.concatenate([time_in_turn(codes, files[0]) for _ in range(LOADS)])
    plain = np.median(rounds[:, 0])
    ours, *theirs = plain * np.median(rounds[:, 1:] / rounds[:, :1], axis=0)
    engine, path, *setting = searched[int(np.argmin(theirs))][1]
    name, best = work.name, tuning["best"]
    result(
        f"{name}: time to tune",
        tuning["seconds"],
        at_most=120,
        unit="s",
        detail=f"{len(tuning['candidates'])} tried",
    )
    detail = f"{best['label']}; the best of {len(searched)} is {engine} {Path(path).name} {setting}"
    result(f"{name}: latency over the exhaustive best", ours / min(theirs), at_most=1.1, detail=detail)
    detail = f"tune says {best['ratio']:.3f}; the script has {ours * 1e3:.2f} ms against {plain * 1e3:.2f} ms"
    result(
        f"{name}: ratio over a plain script's",
        best["ratio"] / (ours / plain),
        at_least=0.9,
        at_most=1.1,
        detail=detail,
    )
    run, reference = (runner(code, samples[0]) for code in (tuning["code"], baseline))
    cosine = worst_cosine(run, reference, samples[1:GIVEN:2])
    result(f"{name}: cosine", cosine, at_least=MIN_COSINE, unit="", detail=f"tune says {best['cosine']:.4f}")
    result(f"{name}: cosine on unseen samples", worst_cosine(run, reference, samples[GIVEN:]), unit="")
    return rounds.tolist()


def read(work, stage):
    return json.loads((work / f"{stage}.json").read_text())


def main():
    stages = {each.__name__: each for each in (accuracy, tune, exhaustive, compare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--stage", action="append", choices=stages)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            model, folder = case(name)
            files = sorted(folder.glob("*.npz"))
            samples = [dict(np.load(each)) for each in files]
            (work := (arguments.work or Path(scratch)).absolute() / name).mkdir(parents=True, exist_ok=True)
            for stage in arguments.stage or stages:
                found = stages[stage](model, files, samples, work, arguments)
                (work / f"{stage}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
