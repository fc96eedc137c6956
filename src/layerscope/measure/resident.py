"""Measures the peak resident memory of a process that holds a model once, with no profiler.

A worker's own modules take as much memory as a small model, so where the backend can write a plain script
for its model, the figure is that script's. Otherwise it is a fresh worker's.
"""

import os
import pickle
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.measure.generating import Generator
from layerscope.measure.run import ModelSetup
from layerscope.measure.workers import NotPortableError, ProcessWorker, call_worker, start_server
from layerscope.platforms import memory
from layerscope.records.network import Resident
from layerscope.runtime.helper_python import last_error_line, run_python, same_import_path
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.service.network_log import NetworkLog

_RUNS = 3
"""Engines plan their memory in the first run, and allocate to that plan in the second."""
_SCRIPT = """
import pickle, sys
every_input = pickle.load(sys.stdin.buffer)
{load}
for inputs in every_input:
    for _ in range({runs}):
        run(inputs)
with open({reader!r}, "rb") as reader:
    exec(reader.read())
print("\\n", peak_resident_bytes())
"""


def measure_resident(setup: ModelSetup) -> Resident:
    """The peak over all of the setup's input shapes. If anything fails, the result says why."""
    if not isinstance(setup.model, str | os.PathLike):
        return Resident(unknown="the model is an object in this process, not a file")
    try:
        # Import nothing in the server: a fork's resident memory would leave out libraries that its parent has
        # loaded.
        with (
            closing(start_server(())) as server,
            closing(ProcessWorker(server, "the model", set())) as worker,
        ):
            found = call_worker(worker, _try_model, setup)
    except (LayerscopeError, NotPortableError, RuntimeError, OSError) as error:
        return _failure(str(error).partition("\n")[0])
    return found if isinstance(found, Resident) else measure_script(*found)


def measure_script(load: str, every_input: Sequence[Any]) -> Resident:
    """`load` is an Executable's plain script, and each of the inputs is as that Executable has bound it."""
    try:
        ended = run_python(
            ["-c", _SCRIPT.format(load=load, runs=_RUNS, reader=memory.__file__)],
            input=pickle.dumps(list(every_input), pickle.HIGHEST_PROTOCOL),
            variables=same_import_path(),
        )
    except OSError as error:
        return _failure(str(error))
    if ended.returncode:
        return _failure(
            last_error_line(ended) if ended.returncode == 1 else f"exit status {ended.returncode}"
        )
    return Resident(peak_bytes=int(ended.stdout.split()[-1]))


def _failure(reason: str) -> Resident:
    return Resident(unknown=f"the model failed in a process of its own ({reason.rstrip('.')})")


def _try_model(setup: ModelSetup) -> Resident | tuple[str, list[Any]]:
    """In a worker: the arguments of `measure_script` or, with no script, the worker's own peak."""
    with closing(setup.load()) as executable:
        network = LoadedNetwork(executable, NetworkLog(executable.network, lambda item: None))
        if setup.inputs[0].generates:
            Generator(network, setup.inputs[0]).run_plain()
            return Resident(peak_bytes=memory.peak_resident_bytes())
        every_input = list(map(network.run_first, setup.inputs))
        if script := executable.plain_script():
            return script, every_input
        for bound in every_input * (_RUNS - 1):
            executable.run(bound)
        return Resident(peak_bytes=memory.peak_resident_bytes())
