"""A FastAPI server that knows nothing of layerscope. /clock gives the seconds of each stage by its own clock.

Usage: MODEL=model.onnx python -m uvicorn server:app
"""

import os
import time
from collections import Counter
from typing import Annotated

import onnxruntime
from camera import decode, infer, normalise, suppress_overlaps
from fastapi import Body, FastAPI

options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
app, clock = FastAPI(), Counter()


def timed(stage, *arguments):
    began = time.perf_counter()
    result = stage(*arguments)
    clock[stage.__name__] += time.perf_counter() - began
    return result


@app.post("/detect")
def handle_request(jpeg: Annotated[bytes, Body(media_type="image/jpeg")]):
    batch = timed(normalise, timed(decode, jpeg))
    return timed(suppress_overlaps, timed(infer, session, batch))


@app.get("/clock")
async def read_clock():
    return clock
