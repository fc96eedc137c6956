"""One made-up capture of a service with everything in it, so that the browser tests can share a page."""

import numpy as np

from layerscope.records.definitions import CounterKind, Label, Note, Series, Track
from layerscope.records.generation import STEPS
from layerscope.records.network import Footprint, InputShape, Layer, MachineLimits, Network, Tensor
from layerscope.records.tables import EXECUTIONS, INFERENCES, SAMPLES, SCOPES, make_table

from support.page_captures import capture_of
from support.sampled import MS, samples

BLOCKS = 6
PARTS = (
    ("attention/MatMul", "MatMul"),
    ("attention/Erf", "Erf"),
    ("mlp/MatMul", "MatMul"),
    ("mlp/Erf", "Erf"),
)
LAYERS = tuple(
    Layer(name=f"/encoder/layer.{block}/{name}", op=op, backend="Cpu", inputs=(Tensor(dtype="float32"),))
    for block in range(BLOCKS)
    for name, op in PARTS
)
LAYER_US = np.array([[100, 300, 400, 310]] * BLOCKS).ravel() + np.arange(len(LAYERS)) * 3
"""For the short input. The long one takes four times as long."""
LIVE_BYTES = tuple(9_000_000 if index == 6 else 1_000_000 * (1 + index % 3) for index in range(len(LAYERS)))
STALLED_RUN, STALL_US = 41, 1_200_000
IDLE_THREADS = 20
ENCODER, LANGUAGE_MODEL = 0, 1
WORKER = IDLE_THREADS + 1


def encoder():
    """80 runs on short and long inputs in turn. Half are profiled, and a plain one stalls."""
    chain = tuple((index, index + 1) for index in range(len(LAYERS) - 1))
    yield Network(
        id=ENCODER,
        name="encoder",
        layers=LAYERS,
        connections=chain,
        removed=("/head/Cast",),
        footprint=Footprint(live_bytes=LIVE_BYTES),
        limits=MachineLimits(gmacs_per_s={"float32": 20}, gbytes_per_s=10),
        warmup=0,
    )
    for id, length in ((1, 8), (2, 32)):
        yield InputShape(id=id, inputs=(Tensor(name="ids", shape=(1, length)),))
    number = np.arange(80)
    is_long, profiled = number % 2, number % 4 >= 2
    times = 1000 * LAYER_US * (1 + 3 * is_long[:, None])
    duration = np.where(number == STALLED_RUN, 1000 * STALL_US, times.sum(axis=1))
    start = np.cumsum(duration + MS) - duration
    shapes = {"shape": 1 + is_long, "size": 8 + 24 * is_long}
    yield make_table(
        INFERENCES, start=start, duration=duration, number=number, profiled=profiled, track=WORKER, **shapes
    )
    layer = np.arange(len(LAYERS))
    yield make_table(
        EXECUTIONS,
        start=(start[:, None] + np.cumsum(times, axis=1) - times)[profiled],
        duration=times[profiled],
        self_time=times[profiled],
        layer=layer,
        inference=number[profiled, None],
        track=WORKER,
        macs=np.where(layer % 2, 0, 1e6),
        bytes=1e5,
    ).ravel()
    yield Label(id=0, text="request")
    yield make_table(SCOPES, start=start - 1000, duration=duration + 2000, track=WORKER)


def language_model():
    """Requests with 10 and 30 prompt tokens. Prefill takes 1 ms a token, and a decode step 2 ms."""
    yield Network(id=LANGUAGE_MODEL, name="lm", layers=LAYERS, warmup=0)
    now = number = 0
    for prompt, profiled in ((10, False), (30, False), (10, True)):
        for token in range(25):
            past, length = (prompt + token - 1, 1) if token else (0, prompt)
            duration = max(length, 2) * MS
            span = {"start": now, "duration": duration, "network": LANGUAGE_MODEL}
            yield make_table(INFERENCES, **span, number=number, profiled=profiled)
            sizes = {"past": past, "length": length, "context": past + length}
            yield make_table(STEPS, **span, inference=number, sequences=1, **sizes)
            if profiled:
                layer, each = np.arange(len(LAYERS)), duration // len(LAYERS)
                yield make_table(
                    EXECUTIONS,
                    **span | {"start": now + layer * each, "duration": each},
                    layer=layer,
                    inference=number,
                )
            now, number = now + duration, number + 1


def processes():
    """Enough lanes to scroll. The gauge's process is read for only the first 100 ms."""
    yield Track(id=0, name="MainThread", pid=40)
    yield Label(id=1, text="poll")
    for track in range(1, WORKER):
        yield Track(id=track, name=f"pool {track}", pid=40)
        yield make_table(SCOPES, start=[0], duration=1000, track=track, label=1)
    yield Track(id=WORKER, name="MainThread", pid=41)
    yield Note(text="Processes that did not finish: 41.", incomplete=True, unfinished_pids=(41,))
    yield Series(id=0, category="App", name="Disk free", kind=CounterKind.ABSOLUTE, units="MB")
    yield make_table(SAMPLES, time=[0, 100 * MS], value=[251_234, 251_230])


def stacks():
    """The worker spends 2.3 s in the encoder, after which it decodes for 1 s."""
    rows = [(WORKER, start, 10, "main;handle;hook", True) for start in range(0, 2300, 10)]
    return samples(*rows, *((WORKER, start, 10, "main;decode", True) for start in range(3000, 4000, 10)))


def service():
    return capture_of(processes(), encoder(), language_model(), stacks())
