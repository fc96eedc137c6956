"""`layerscope.run`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from layerscope.analysis.runs import Warmup
from layerscope.api.capture import Capture
from layerscope.armnn.client.connect import RUN_WAIT_SECONDS, ConnectLike, as_connect
from layerscope.errors import UsageError
from layerscope.formats.output import PathLike, refuse_to_overwrite
from layerscope.measure.resources import measure_resources, parse_skip
from layerscope.measure.run import ModelSetup, Progress, RunPlan, measure_model, no_progress
from layerscope.platforms.cores import choose_cores
from layerscope.runtime.inputs import requests_for
from layerscope.runtime.loading import with_generation


def run(
    model: Any,
    *,
    output: PathLike | None = None,
    engine: str | None = None,
    runs: int | None = None,
    seconds: float | None = None,
    warmup: Warmup = "auto",
    rate: float | None = None,
    threads: int | None = None,
    cpus: str | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Any = None,
    prompt_tokens: int | None = None,
    new_tokens: int | None = None,
    options: Mapping[str, str] | None = None,
    skip: str | Sequence[str] | None = None,
    connect: ConnectLike = None,
    progress: Progress = no_progress,
) -> Capture:
    """Measure a model file or a torch module. The arguments are those of `layerscope run`.

    `inputs` is arrays by name or the path of an .npz file; whatever is not given is generated. A
    dimension in `dims` may have several sizes, which are measured one after another. The capture is
    written only if `output` names a file. Ctrl-C ends the measurement and returns it.

    A language model generates `new_tokens` after a made-up prompt of `prompt_tokens`, in each run.
    `skip` names what not to measure after the timed runs: "memory", "limits" or both.
    """
    path = None if output is None else Path(output)
    refuse_to_overwrite(
        path, *(Path(each) for each in (model, inputs) if isinstance(each, str | os.PathLike)), capture=True
    )
    requests = with_generation(
        requests_for(dims, shapes, inputs), [(model, engine)], prompt_tokens, new_tokens
    )
    if rate is not None and (len(requests) > 1 or requests[0].generates):
        raise UsageError(
            "--rate needs a single input shape. Give each dimension one size, and for a language model "
            "give its lengths with --dim."
        )
    setup = ModelSetup(
        model=model,
        cores=choose_cores(cpus),
        engine=engine,
        threads=threads,
        options=options or {},
        inputs=requests,
    )
    plan = RunPlan(runs=runs, seconds=seconds, warmup=warmup, rate=rate)
    host = as_connect(connect, wait=RUN_WAIT_SECONDS)
    resources = partial(measure_resources, setup=setup, skip=parse_skip(skip), progress=progress)
    return Capture(measure_model(setup, plan, path, progress, host, resources), path.name if path else None)
