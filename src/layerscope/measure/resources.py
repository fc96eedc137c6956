"""What `run` measures after the timed runs: the machine's limits, and the model's resident memory."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from layerscope.analysis.limits import compute_type
from layerscope.analysis.op_kinds import HEAVY, kind_of_op
from layerscope.analysis.rates import is_cpu_backend
from layerscope.errors import UsageError
from layerscope.measure.limits import measure_limits
from layerscope.measure.resident import measure_resident, measure_script
from layerscope.measure.run import ModelSetup, Progress
from layerscope.records.network import Resident
from layerscope.runtime.loaded_network import LoadedNetwork

SKIPPABLE = ("memory", "limits")
SKIP_VARIABLE = "LAYERSCOPE_SKIP"


def parse_skip(given: str | Iterable[str] | None) -> frozenset[str]:
    """Names, or one text with commas between them. None takes them from the environment."""
    given = os.environ.get(SKIP_VARIABLE, "") if given is None else given
    names = {each.strip().lower() for each in (given.split(",") if isinstance(given, str) else given)} - {""}
    if unknown := sorted(names.difference(SKIPPABLE)):
        raise UsageError(
            f"Cannot skip '{unknown[0]}'. Give --skip or {SKIP_VARIABLE} any of: memory, limits."
        )
    return frozenset(names)


def measure_resources(
    network: LoadedNetwork,
    every_input: Sequence[Any],
    *,
    setup: ModelSetup,
    skip: frozenset[str],
    progress: Progress,
) -> None:
    script = network.executable.plain_script() if every_input else None
    log = network.log
    if "memory" in skip:
        log.describe(resident=Resident(unknown="its measurement was skipped"))
    else:
        progress("Measuring memory", None)
        log.describe(resident=measure_script(script, every_input) if script else measure_resident(setup))
    layers = log.network.layers
    if "limits" not in skip and layers and all(is_cpu_backend(each.backend) for each in layers):
        progress("Measuring the machine's limits", None)
        heavy = (each for each in layers if kind_of_op(each.op or each.name) in HEAVY)
        types = filter(None, (compute_type(each.inputs) for each in heavy))
        log.describe(limits=measure_limits(network.executable, log.network, types))
