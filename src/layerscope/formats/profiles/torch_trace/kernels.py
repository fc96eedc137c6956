"""Ties each device kernel to the operator that launched it, and finds the operators that used no device."""

import numpy as np

from layerscope.formats.profiles.torch_trace.events import NO_ID
from layerscope.formats.profiles.torch_trace.operators import enclosing
from layerscope.records.lookup import NOT_FOUND, Column, find

CPU_WORK_NS = 20_000
"""Shorter calls that use no device are assumed to be dispatch, views or allocation, which overlap with device
work.
"""


def launchers(kernels: Column, launches: Column, operators: Column) -> tuple[Column, Column]:
    """For each kernel, its operator and the runtime call that launched it: positions, or -1.

    The operator is the one that was running when the call was made. A kernel's external id names it too,
    but some releases put the call's own id there, so that is the second choice.
    """
    launch = _positions(kernels["correlation"], launches["correlation"])
    external = np.where(kernels["external"] == kernels["correlation"], NO_ID, kernels["external"])
    operator = _positions(external, operators["external"])
    seen = np.flatnonzero(launch >= 0)
    running = _running_at(launches[launch[seen]], operators)
    operator[seen] = np.where(running >= 0, running, operator[seen])
    return operator, launch


def without_device(operators: Column, parent: Column, launches: Column, launcher: Column) -> Column:
    """Whether each operator call, with those inside it, neither launched nor called the device's runtime.

    `launcher` is each kernel's operator. A trace that ties no device event to any operator cannot tell.
    """
    external = np.where(launches["external"] == launches["correlation"], NO_ID, launches["external"])
    running = _running_at(launches, operators)
    users = np.append(launcher, np.where(running >= 0, running, _positions(external, operators["external"])))
    free = np.full(len(operators), (users >= 0).any())
    while len(users := np.unique(users[users >= 0])):
        users = users[free[users]]
        free[users] = False
        users = parent[users]
    return free


def _running_at(launches: Column, operators: Column) -> Column:
    """The innermost operator around each runtime call, or -1."""
    # Early releases number the threads of runtime calls and of operators differently.
    known = np.isin(launches["track"], operators["track"])
    moments = launches[known]
    moments["duration"] = 0
    columns = (np.concatenate([operators[name], moments[name]]) for name in ("start", "duration", "track"))
    running = np.full(len(launches), NOT_FOUND)
    running[known] = enclosing(*columns)[len(operators) :]
    return running


def _positions(wanted: Column, among: Column) -> Column:
    return np.where(wanted == NO_ID, NOT_FOUND, find(among, wanted))
