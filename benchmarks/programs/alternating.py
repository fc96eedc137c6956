"""Python, NumPy and waiting in stretches of about a millisecond, which is a sampler's hardest case.

It prints the seconds of each by its own clock. Usage: python alternating.py SECONDS
"""

import json
import sys
import time
from collections import Counter

import numpy as np

VALUES = np.random.default_rng(0).random(100_000)


def count_in_python():
    total = 0
    for number in range(30_000):
        total += number * number


def sort_in_numpy():
    np.sort(np.sin(VALUES))


def wait():
    time.sleep(0.001)


clock, until = Counter(), time.perf_counter() + float(sys.argv[1])
while time.perf_counter() < until:
    for stage in (count_in_python, sort_in_numpy, wait):
        began = time.perf_counter()
        stage()
        clock[stage.__name__] += time.perf_counter() - began
print(json.dumps(clock))
