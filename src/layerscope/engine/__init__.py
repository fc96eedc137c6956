"""The kit that every engine backend is built from. docs/backends.md has a complete example.

A backend supplies what is particular to its engine: an `Executable` for `run`, and a `WatchedModel` for
`record`. The kit makes inputs, groups runs by shape, chooses the runs to profile, keeps faults away from the
program, calibrates the profiler and stores the results.
"""

from layerscope.engine.backend import EngineBackend
from layerscope.engine.calibration import calibrate
from layerscope.engine.logs import filtering_stderr
from layerscope.engine.patches import ObjectMap, Patches
from layerscope.engine.trial import try_in_subprocess
from layerscope.engine.watched_model import WatchedModel
from layerscope.engine.watching import Call, Watcher
from layerscope.formats.xnnpack.layers import DelegatedLayers
from layerscope.platforms.clock import monotonic_ns
from layerscope.platforms.processes import at_fork
from layerscope.records.generation import Activity
from layerscope.records.lookup import Column, group_rows, span_at
from layerscope.records.nesting import NO_PARENT, parents
from layerscope.records.network import Averages, Layer, LayerAverage, Network, ProfilerCost
from layerscope.records.tables import Table, make_executions
from layerscope.runtime.backend import LoadOptions
from layerscope.runtime.call_log import CallLog, LayerCall
from layerscope.runtime.decoder import Decoder
from layerscope.runtime.executable import Executable, TimedRun
from layerscope.runtime.generated_inputs import generate_inputs
from layerscope.runtime.generation import Request, Step, new_stream
from layerscope.runtime.given_inputs import read_inputs
from layerscope.runtime.inputs import InputRequest, Inputs, InputSpec, describe_arrays
from layerscope.runtime.model_files import check_model_file, named_after, with_file
from layerscope.runtime.probes import Probe
from layerscope.service.clocks import from_high_resolution_clock, offset_to_monotonic

__all__ = [
    "NO_PARENT",
    "Activity",
    "Averages",
    "Call",
    "CallLog",
    "Column",
    "Decoder",
    "DelegatedLayers",
    "EngineBackend",
    "Executable",
    "InputRequest",
    "InputSpec",
    "Inputs",
    "Layer",
    "LayerAverage",
    "LayerCall",
    "LoadOptions",
    "Network",
    "ObjectMap",
    "Patches",
    "Probe",
    "ProfilerCost",
    "Request",
    "Step",
    "Table",
    "TimedRun",
    "WatchedModel",
    "Watcher",
    "at_fork",
    "calibrate",
    "check_model_file",
    "describe_arrays",
    "filtering_stderr",
    "from_high_resolution_clock",
    "generate_inputs",
    "group_rows",
    "make_executions",
    "monotonic_ns",
    "named_after",
    "new_stream",
    "offset_to_monotonic",
    "parents",
    "read_inputs",
    "span_at",
    "try_in_subprocess",
    "with_file",
]
