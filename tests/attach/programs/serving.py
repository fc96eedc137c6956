"""What the programs in this folder share."""

import hashlib

import numpy as np
import onnxruntime


def load(options=None, kind=onnxruntime.InferenceSession):
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return kind("planted.onnx", options, providers=["CPUExecutionProvider"])


def request(number):
    return np.random.default_rng(number).random((1 + number % 3, 16), np.float32)


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def answer(session, number):
    return digest(session.run(None, {"x": request(number)})[0])
