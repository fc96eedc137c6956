"""The cost of scopes, counters and inference rows to the program, and the size of a span on disk."""

import harness  # isort: skip

import asyncio  # noqa: F401 - most programs have it imported, and each scope then looks for a running loop
import ctypes
import random
import subprocess
import sysconfig
import tempfile
import timeit
from pathlib import Path
from time import perf_counter

import prometheus_client

import layerscope as ls
from layerscope.recorder import implementation
from layerscope.records.network import Network
from layerscope.runtime.runtime import Runtime

MANY = 5_000_000
SCOPE = 'with ls.scope("name"): pass'
EMPTY = "with empty: pass"

EMPTY_SOURCE = """
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
static PyObject *enter(PyObject *self, PyObject *unused) { Py_RETURN_NONE; }
static PyObject *leave(PyObject *self, PyObject *const *arguments, Py_ssize_t count) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS},
    {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL},
    {NULL},
};
static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"empty.Empty", sizeof(PyObject), 0, 0, slots};
PyObject *empty_type(void) { return PyType_FromSpec(&spec); }
"""


def empty_object(folder):
    """The cheapest context manager that C can give in the ordinary way. The library's all do some work."""
    include, library = sysconfig.get_path("include"), folder / "empty.so"
    command = ["cc", "-O3", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", library]
    subprocess.run(command, input=EMPTY_SOURCE, text=True, check=True)
    empty_type = ctypes.PyDLL(library).empty_type
    empty_type.restype = ctypes.py_object
    return empty_type()()


def nanoseconds(*statements, **names):
    """The least cost of each, taken in turns so that a busy moment hits all alike."""
    timers = [timeit.Timer(each, globals={"ls": ls, **names}) for each in statements]
    rounds = [[timer.timeit(20_000) / 20_000 * 1e9 for timer in timers] for _ in range(40)]
    return map(min, zip(*rounds, strict=True))


def compare(what, ours, theirs, **target):
    harness.result(what, ours / theirs, detail=f"{ours:.0f} ns against {theirs:.0f} ns", **target)


def single_scopes(path, empty):
    compare("scope, off, over an empty with", *nanoseconds(SCOPE, EMPTY, empty=empty), at_most=1.4)
    with ls.profile(path):
        compare("scope, on, over an empty with", *nanoseconds(SCOPE, EMPTY, empty=empty), at_most=2)


def many_scopes(path, empty):
    ours, theirs = [], []
    for _ in range(3):
        theirs.append(timeit.timeit(EMPTY, globals={"empty": empty}, number=MANY))
        began = perf_counter()
        with ls.profile(path) as profile:
            timeit.timeit(SCOPE, globals={"ls": ls}, number=MANY)
        ours.append(perf_counter() - began)
        summary = profile.capture.summary()
        if lost := MANY - summary.scopes[0].calls:
            break
    per_scope = (min(times) / MANY * 1e9 for times in (ours, theirs))
    compare("5 million scopes, written, over an empty with", *per_scope, at_most=3)
    harness.result("scopes lost", lost, at_most=0, unit="")
    harness.result("empty spans on disk", path.stat().st_size / MANY, at_most=8, unit="bytes each")


def varied_spans(path):
    """Names and lengths that vary, as a real program's do, pack worse than an empty loop's."""
    names, choose = [f"stage {number}" for number in range(20)], random.Random(0)
    with ls.profile(path):
        for _ in range(100_000):
            with ls.scope("frame"):
                for name in choose.sample(names, 3):
                    with ls.scope(name):
                        sum(range(choose.randrange(400)))
    harness.result("varied spans on disk", path.stat().st_size / 400_000, at_most=8, unit="bytes each")


def counters(path):
    with ls.profile(path):
        names = {"ours": ls.counter("Frames"), "theirs": prometheus_client.Counter("frames", "Frames")}
        compare(
            "prometheus inc over counter.add",
            *nanoseconds("theirs.inc(1)", "ours.add(1)", **names),
            at_least=5,
        )


def inference_rows(path):
    with Runtime(path) as runtime:
        record = runtime.service.add_network(Network(name="model")).record_inference
        (cost,) = nanoseconds("record(1, 2, False)", record=record)
    harness.result("recording an inference", cost / 1000, at_most=1, unit="µs")


if __name__ == "__main__":
    print(f"The hot path is in {implementation()}.")
    with tempfile.TemporaryDirectory() as folder:
        capture, empty = Path(folder) / "scopes.lsc", empty_object(Path(folder))
        single_scopes(capture, empty)
        many_scopes(capture, empty)
        varied_spans(capture)
        counters(capture)
        inference_rows(capture)
