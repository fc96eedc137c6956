"""What sampling every system counter adds to ResNet-50's latency, with a core to spare and with none."""

import os
import statistics
import tempfile
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import perf_counter

import harness
import numpy as np
import onnxruntime

import layerscope as ls
from layerscope.backends.system import SystemBackend
from layerscope.runtime.runtime import Runtime

from support.backends import registry_of
from support.models import onnx_model

RUNS_IN_A_BLOCK = 2


@contextmanager
def sampling(period_ms):
    with tempfile.TemporaryDirectory() as folder:
        capture, began = Path(folder, "sampled.lsc"), perf_counter()
        with Runtime(capture, registry=registry_of(SystemBackend()), period_ms=period_ms) as runtime:
            runtime.service.flush()  # The counters are described once, which is no part of a sample.
            yield
        expected = (perf_counter() - began) * 1000 / period_ms
        samples = next(
            each.samples for each in ls.load(capture).summary().counters if each.name == "CPU time"
        )
    assert samples > expected / 2, "The sampler fell behind."


@contextmanager
def only_waking(period_ms):
    """The least that any sampler in Python can cost."""
    stop = threading.Lock()

    def wake():
        while not stop.acquire(timeout=period_ms / 1000):
            pass

    with stop:
        (thread := threading.Thread(target=wake)).start()
        yield
    thread.join()


def compare(threads, seconds, cases):
    """Each round has a short block of every case and one with nothing, so that drift hits all alike."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(onnx_model("resnet50"), options)
    inputs = {session.get_inputs()[0].name: np.ones((1, 3, 224, 224), np.float32)}

    def block(context):
        with context:
            session.run(None, inputs)
            began = perf_counter()
            for _ in range(RUNS_IN_A_BLOCK):
                session.run(None, inputs)
            return (perf_counter() - began) / RUNS_IN_A_BLOCK

    rounds, until = [], perf_counter() + seconds
    while perf_counter() < until:
        rounds.append([block(nullcontext()), *(block(case(period_ms)) for _, case, period_ms, _ in cases)])
    plain, *others = np.array(rounds).T
    for (what, _, period_ms, target), times in zip(cases, others, strict=True):
        harness.result(
            f"{what} every {period_ms} ms, added to ResNet-50 on {threads} of {CORES} cores",
            100 * (statistics.median(times / plain) - 1),
            at_most=target,
            unit="%",
            detail=f"{statistics.median(plain) * 1e3:.1f} ms plain, {len(rounds)} rounds",
        )


CORES = len(os.sched_getaffinity(0))
TARGET = ("Sampling", sampling, 10, 2)

compare(max(CORES - 1, 1), 11, [TARGET])
compare(CORES, 27, [TARGET, ("Sampling", sampling, 50, 2), ("An empty thread waking", only_waking, 10, None)])
