"""A program with nothing wrong gets no warning, and its figures agree with its own clock."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls

from support.engine_models import ENGINES, in_float32, planted_model, planted_onnx
from support.impossible import assert_possible
from support.needs import ROOT
from support.programs import record_program

# These describe the machine that runs the test, which may really be busy, slow to start or slow to profile.
OF_THE_MACHINE = {
    "busy-machine",
    "cold-start",
    "latency-step",
    "latency-drift",
    "long-tail",
    "profiler-overhead",
}

PROGRAM = """
import json, time
import numpy as np
from support.engine_models import plain_runner

if {engine!r} == "executorch":  # Its pool has a thread for each of the machine's cores, allowed or not.
    from executorch.extension.pybindings import portable_lib
    portable_lib._unsafe_reset_threadpool(1)
run, times = plain_runner({engine!r}, {model!r}), {{}}
for rows in {sizes}:
    x, until = np.ones((rows, 16), np.float32), time.monotonic() + 2 / {count}
    own = times[rows] = []
    while time.monotonic() < until or len(own) < 40:
        start = time.perf_counter()
        run(x)
        own.append(time.perf_counter() - start)
open("times.json", "w").write(json.dumps(times))
"""


def assert_healthy(summary):
    assert_possible(summary)
    assert (summary.complete, summary.lost_events, summary.notes) == (True, 0, [])
    others = [each for each in summary.findings if each.id not in OF_THE_MACHINE]
    # One layer has 94% of the MACs, and the other two are too thin to be fast. It is right to say so.
    layers = summary.networks[0].layers
    heavy = layers.index(max(layers, key=lambda layer: (layer.macs or 0, layer.share)))
    for each in others:
        assert (each.id, heavy in each.positions) in [("low-mac-rate", False), ("dominant-layer", True)], each


@pytest.mark.parametrize("engine", ENGINES)
def test_a_recorded_program(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    sizes = [64] if engine in ("litert", "executorch") else [256, 64]
    is_onnx = engine in ("onnxruntime", "openvino")
    model = planted_onnx(tmp_path, rows="rows") if is_onnx else planted_model(engine, tmp_path)
    result = record_program(PROGRAM.format(engine=engine, model=str(model), sizes=sizes, count=len(sizes)))
    assert "warning" not in result.stderr.lower()
    summary = ls.load("app.lsc").summary()
    assert_healthy(summary)
    own = json.loads(Path("times.json").read_text())
    for rows, group in zip(sorted(sizes), summary.networks[0].shape_groups, strict=True):
        times_us = np.array(own[str(rows)]) * 1e6
        assert (group.label, group.inferences) == (f"{rows}x16", len(times_us))
        # The program's clock encloses ours, so its slowest run bounds every run of this shape.
        assert max(each.max_us for each in (group.latency, *group.left_out) if each) <= times_us.max()
        assert group.macs in (None, rows * (16 * 512 + 512 * 768 + 768 * 8))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_model_that_we_run(engine, tmp_path, caplog):
    capture = ls.run(
        planted_model(engine, tmp_path), runs=30, warmup=3, threads=1, options=in_float32(engine)
    )
    assert_healthy(capture.summary())
    assert not [each for each in caplog.records if each.name.startswith("layerscope")]
