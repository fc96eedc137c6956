"""Ties each device kernel to the operator that launched it."""

import numpy as np

from layerscope.formats.profiles.torch_trace.events import NO_ID
from layerscope.formats.profiles.torch_trace.operators import enclosing
from layerscope.records.lookup import NOT_FOUND, Column, find


def launchers(kernels: Column, launches: Column, operators: Column) -> tuple[Column, Column]:
    """For each kernel, its operator and the runtime call that launched it: positions, or -1.

    The operator is the one that was running when the call was made. A kernel's external id names it too,
    but some releases put the call's own id there, so that is the second choice.
    """
    launch = _positions(kernels["correlation"], launches["correlation"])
    external = np.where(kernels["external"] == kernels["correlation"], NO_ID, kernels["external"])
    operator = _positions(external, operators["external"])
    # Early releases number the threads of runtime calls and of operators differently.
    seen = np.flatnonzero(launch >= 0)
    seen = seen[np.isin(launches["track"][launch[seen]], operators["track"])]
    moments = launches[launch[seen]]
    moments["duration"] = 0
    columns = (np.concatenate([operators[name], moments[name]]) for name in ("start", "duration", "track"))
    running = enclosing(*columns)[len(operators) :]
    operator[seen] = np.where(running >= 0, running, operator[seen])
    return operator, launch


def _positions(wanted: Column, among: Column) -> Column:
    return np.where(wanted == NO_ID, NOT_FOUND, find(among, wanted))
