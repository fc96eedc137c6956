"""Resident memory against a plain script's, and the machine's limits against NumPy's. Needs Linux.

python benchmarks/bench_resources.py [memory] [limits]
"""

import os
import subprocess
import sys
import tempfile
import timeit
from time import monotonic

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from harness import result

import layerscope as ls

from support.engine_models import in_float32, planted_model
from support.models import onnx_model

PLAIN_SCRIPT = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 4
session = onnxruntime.InferenceSession(sys.argv[1], options)
inputs = {inputs}
for _ in range(10):
    session.run(None, {{name: numpy.ones(shape, dtype) for name, dtype, shape in inputs}})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def memory():
    for name in ("resnet50", "minilm"):
        model = onnx_model(name)
        network = ls.run(model, runs=1, warmup=0, threads=1, skip="limits").summary().networks[0]
        script = PLAIN_SCRIPT.format(inputs=[(each.name, each.dtype, each.shape) for each in network.inputs])
        plain = 1024 * int(subprocess.check_output([sys.executable, "-c", script, model]))
        ratio, detail = network.memory.peak_resident_bytes / plain, f"{plain / 1e6:.0f} MB"
        result(
            f"{name}: resident memory over a plain script's", ratio, at_least=0.9, at_most=1.1, detail=detail
        )


def limits():
    square, table = np.ones((1024, 1024), np.float32), np.ones((8192, 8192), np.float32)
    gmacs = 1024**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=20)) / 1e9
    gbytes = table.nbytes / min(timeit.repeat(lambda: table @ table[0], number=1, repeat=10)) / 1e9
    for engine in ("onnxruntime", "litert", "openvino", "torch"):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"], began = folder, []
            capture = ls.run(
                planted_model(engine, folder),
                runs=1,
                threads=1,
                options=in_float32(engine),
                skip="memory",
                progress=lambda stage, done, began=began: began.append(monotonic()),
            )
        found = capture.summary().networks[0].limits
        rate, bandwidth = found.gmacs_per_s["float32"], found.gbytes_per_s
        result(f"{engine}: MAC rate over NumPy's", rate / gmacs, detail=f"{rate:.1f} GMAC/s")
        result(f"{engine}: bandwidth over NumPy's", bandwidth / gbytes, detail=f"{bandwidth:.1f} GB/s")
        result(f"{engine}: time to measure them", began[-1] - began[-2], at_most=3, unit="s")


if __name__ == "__main__":
    for part in (memory, limits):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
