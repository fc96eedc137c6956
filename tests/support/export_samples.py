"""Small captures whose every figure is known, for the exports."""

from pathlib import Path

import numpy as np

from layerscope.formats.capture import write_capture
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import CounterKind, Label, Machine, Series, Track
from layerscope.records.network import Averages, Layer, LayerAverage, Network, Tensor
from layerscope.records.tables import EXECUTIONS, INFERENCES, SAMPLES, SCOPES, make_table

ODD_NAME = '=1+1 "µ"\n<b>'
LAYERS = (
    Layer(
        name="conv_fused", op="Conv", backend="CPU", sources=("conv", "relu"), inputs=(Tensor(shape=(1, 3)),)
    ),
    Layer(name="reorder", op="Reorder", serves=("conv",)),
    Layer(name=ODD_NAME, op="Gemm", sources=("fc",)),
)


def save(name, *items):
    write_capture(build_capture("test", items), Path(name))
    return name


def timeline(name="app.lsc", host="board-1", scale=1, extra=()):
    """Three frames. Each has a profiled run with layers of 50, 10 and 20 µs, then a plain run of 90 µs."""
    us, frame = 1000 * scale, np.arange(3)
    origin = 10**9 + frame * 300 * us
    layers = [
        make_table(
            EXECUTIONS,
            start=origin + at * us,
            duration=long * us,
            layer=layer,
            inference=2 * frame,
            macs=macs,
        )
        for layer, (at, long, macs) in enumerate([(10, 50, 600), (60, 10, 0), (75, 20, np.nan)])
    ]
    return save(
        name,
        Machine(host=host, cpu="Cortex-A76", cores=4),
        Track(id=0, name="main", pid=40, tid=41, process="app"),
        Label(id=0, text="frame"),
        Network(name="net", engine="onnxruntime", layers=LAYERS, warmup=0),
        Series(id=0, category="App", name="Power", kind=CounterKind.ABSOLUTE, units="W", multiplier=0.5),
        make_table(SCOPES, start=origin, duration=250 * us),
        make_table(INFERENCES, start=origin + 10 * us, duration=100 * us, number=2 * frame, profiled=True),
        make_table(INFERENCES, start=origin + 120 * us, duration=90 * us, number=2 * frame + 1),
        make_table(SAMPLES, time=origin + 20 * us, value=[2, 4, 6]),
        *layers,
        *extra,
    )


def averages(name="means.lsc", layers=LAYERS, engine=None):
    means = tuple(LayerAverage(mean_ns=time) for time in (5000, 1000, 2000))
    return save(name, Network(name="net", engine=engine, layers=layers), Averages(layers=means))
