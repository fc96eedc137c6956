"""Times a batch of calls whenever it is asked, so that several copies can take turns on a drifting machine.

Usage: python turns.py MODEL.onnx [python]. With `python`, the model runs once and the calls are pure Python.
"""

import sys
import time

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feed = {each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()}


def fibonacci(number):
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


call, arguments = session.run, (None, feed)
if sys.argv[2:] == ["python"]:
    call(*arguments)
    call, arguments = fibonacci, (25,)
for calls in map(int, sys.stdin):
    began = time.perf_counter()
    for _ in range(calls):
        call(*arguments)
    print("took", (time.perf_counter() - began) / calls, flush=True)
