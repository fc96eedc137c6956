"""A camera loop that knows nothing of layerscope. It prints the seconds of each stage by its own clock.

Usage: python camera.py MODEL.onnx SECONDS
"""

import io
import json
import sys
import time
from collections import Counter

import numpy as np
import onnxruntime
from PIL import Image

RANDOM = np.random.default_rng(0)
ANCHORS = RANDOM.uniform(0, 200, (260, 2)).tolist()


def wait_for_frame():
    time.sleep(0.008)


def decode(jpeg):
    return Image.open(io.BytesIO(jpeg)).convert("RGB")


def normalise(image):
    pixels = np.asarray(image).astype(np.float32) / 255
    pixels = (pixels - pixels.mean()) / pixels.std()
    return np.ascontiguousarray(pixels[:672:3, :672:3].transpose(2, 0, 1)[None])


def infer(session, batch):
    return session.run(None, {session.get_inputs()[0].name: batch})[0]


def suppress_overlaps(scores):
    kept = []
    for _, (x, y) in sorted(zip(scores.ravel().tolist(), ANCHORS, strict=False), reverse=True):
        if all(max(abs(x - other_x), abs(y - other_y)) > 4 for other_x, other_y in kept):
            kept.append((x, y))
    return kept


def main(model, seconds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    jpeg = io.BytesIO()
    Image.fromarray(RANDOM.integers(0, 255, (720, 1280, 3), np.uint8)).save(jpeg, "JPEG")
    clock, until = Counter(), time.perf_counter() + float(seconds)

    def timed(stage, *arguments):
        began = time.perf_counter()
        result = stage(*arguments)
        clock[stage.__name__] += time.perf_counter() - began
        return result

    while time.perf_counter() < until:
        timed(wait_for_frame)
        batch = timed(normalise, timed(decode, jpeg.getvalue()))
        timed(suppress_overlaps, timed(infer, session, batch))
    print(json.dumps(clock))


if __name__ == "__main__":
    main(*sys.argv[1:])
