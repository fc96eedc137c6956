"""Measures the layers of models whose engines cannot profile a program's own runs, once it has ended."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from layerscope.analysis.networks import summarise_network
from layerscope.engine.replay import ReplayRequest
from layerscope.errors import LayerscopeError, ModelError
from layerscope.formats.capture import read_capture
from layerscope.platforms.clock import monotonic
from layerscope.records.network import Averages, LayerAverage, Network, Replay
from layerscope.runtime.helper_python import last_error_line, run_python
from layerscope.runtime.model_files import file_sha256
from layerscope.service.sinks import CaptureFile

_SECONDS_PER_SHAPE = 0.5
_SECONDS_IN_ALL = 60.0

_Measured = tuple[Network, Averages]


def replay_models(folder: Path, capture: Path) -> None:
    """Add the layers that the requests in `folder` ask for to the capture."""
    if replays := list(_replays(folder)):
        file = CaptureFile(capture, join=True)
        file.write(replays)
        file.close()


def _replays(folder: Path) -> Iterator[Replay]:
    deadline = monotonic() + _SECONDS_IN_ALL
    by_network: dict[str, list[tuple[ReplayRequest, Path]]] = {}
    for path in sorted(folder.glob("*.json")):
        try:
            request = msgspec.json.decode(path.read_bytes(), type=ReplayRequest)
        except msgspec.DecodeError:  # Its process was killed while it wrote the request.
            continue
        by_network.setdefault(request.replay_id, []).append((request, path.with_suffix(".npz")))
    # The workers of a server hold the same model, which is measured only once for each shape.
    done: dict[bytes, _Measured] = {}
    for replay_id, requests in by_network.items():
        network = Network(name="")
        averages: list[Averages] = []
        notes: dict[str, None] = {}
        for request, inputs in requests:
            key = msgspec.json.encode(replace(request, replay_id="", shape=0))
            try:
                if key not in done:
                    done[key] = _measure(request, inputs, deadline - monotonic())
            except (LayerscopeError, OSError) as error:
                notes[f"Layer times are missing, because the model could not be replayed: {error}"] = None
                continue
            # The engine may build other layers for other shapes, and a network has only one list of them.
            if not averages or _names(done[key][0]) == _names(network):
                network = network if averages else done[key][0]
                averages.append(replace(done[key][1], shape=request.shape))
        network = replace(network, replay_id=replay_id, notes=(*network.notes, *notes))
        yield Replay(network=network, averages=tuple(averages))


def _names(network: Network) -> list[str]:
    return [layer.name for layer in network.layers]


def _measure(request: ReplayRequest, inputs: Path, seconds_left: float) -> _Measured:
    if request.model_sha256 and file_sha256(Path(request.model)) != request.model_sha256:
        raise ModelError(f"{request.model} has changed since the program loaded it.")
    output = inputs.with_suffix(".lsc")
    _run(request.python, _arguments(request, inputs, output), seconds_left)
    capture = read_capture(output.read_bytes(), output.name)
    summary = summarise_network(capture, capture.networks[0], "auto")
    layers = [
        LayerAverage(
            mean_ns=_nanoseconds(layer.time_us(summary.basis)),
            calls=(layer.calls or 0) / max(summary.profiled_inferences or 0, 1),
            macs=layer.macs,
            bytes=layer.bytes,
        )
        for layer in summary.layers
    ]
    averages = Averages(layers=tuple(layers), inferences=summary.profiled_inferences, replayed=True)
    return capture.networks[0], averages


def _nanoseconds(microseconds: float | None) -> float | None:
    return None if microseconds is None else microseconds * 1000


def _arguments(request: ReplayRequest, inputs: Path, output: Path) -> list[str]:
    options = [
        f"--engine={request.engine}",
        f"--inputs={inputs}",
        f"--output={output}",
        f"--seconds={_SECONDS_PER_SHAPE}",
        "--skip=memory,limits",
        *([f"--threads={request.threads}"] if request.threads else []),
        *(f"--option={name}={value}" for name, value in request.options.items()),
    ]
    return ["-m", "layerscope", "run", *options, "--", request.model]


def _run(python: str, arguments: list[str], seconds: float) -> None:
    """`python` is the program's own, which has the engine that the program used."""
    too_slow = ModelError(f"replays may take {_SECONDS_IN_ALL:.0f} s in all. Use: layerscope run")
    if seconds <= 0:
        raise too_slow
    try:
        result = run_python(arguments, python=python, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise too_slow from None
    if result.returncode:
        raise ModelError(last_error_line(result) or f"status {result.returncode}")
