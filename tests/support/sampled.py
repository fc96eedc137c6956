"""Captures of stack samples whose every figure is known."""

from layerscope.records.definitions import Track
from layerscope.records.network import Layer, Network
from layerscope.records.stacks import Function, Origin, Stack
from layerscope.records.tables import EXECUTIONS, INFERENCES, STACK_SAMPLES, make_table

from support.export_samples import save

MS = 1_000_000
_NOT_THE_PROGRAMS = {
    "hook": {"origin": Origin.LAYERSCOPE, "file": "hooks.py", "package": "layerscope"},
    "Call.make": {"origin": Origin.LAYERSCOPE, "file": "hooks.py", "package": "layerscope"},
    "Session.__init__": {"origin": Origin.LIBRARY, "package": "engine"},
    "resize": {"origin": Origin.LIBRARY, "package": "PIL"},
    "_find_and_load": {"origin": Origin.STANDARD, "file": "<frozen importlib._bootstrap>"},
}


def samples(*rows):
    """Each row is a track, a start and duration in ms, a stack such as "main;decode", and whether it runs."""
    functions, stacks = {}, {(): None}
    for track, start, duration, text, running in rows:
        names = tuple(text.split(";"))
        for depth, name in enumerate(names, 1):
            if name not in functions:
                fields = {"origin": Origin.PROGRAM, "file": "/srv/app.py"} | _NOT_THE_PROGRAMS.get(name, {})
                functions[name] = len(functions)
                yield Function(id=functions[name], name=name, line=len(name), **fields)
            if names[:depth] not in stacks:
                id = stacks[names[:depth]] = len(stacks)
                yield Stack(id=id, parent=stacks[names[: depth - 1]], function=functions[name])
        span = {"start": [start * MS], "duration": duration * MS, "track": track}
        yield make_table(STACK_SAMPLES, **span, stack=stacks[names], running=running)


def requests(name="app.lsc", decode_ms=6, count=50):
    """After 100 ms of imports, requests of 20 ms: `decode_ms`, then 4 in a model, and the rest waiting."""
    starts = [100 + 20 * number for number in range(count)]
    rows = [(0, 0, 100, "main;_find_and_load;resize", True), (1, 0, 100 + 20 * count, "watchdog", False)]
    for start in starts:
        rows += [
            (0, start, decode_ms, "main;handle;decode;resize", True),
            (0, start + decode_ms, 4, "main;handle;hook;resize", True),
            (0, start + decode_ms + 4, 16 - decode_ms, "main;accept", False),
        ]
    began = [(start + decode_ms) * MS + 1000 for start in starts]
    runs = {"start": began, "inference": range(count)}
    return save(
        name,
        Track(id=0, name="main", pid=40, tid=40),
        Track(id=1, name="watchdog", pid=40, tid=41),
        Network(name="net", layers=(Layer(name="stem", op="Conv"), Layer(name="fc", op="Gemm")), warmup=0),
        make_table(INFERENCES, start=began, duration=4 * MS, number=range(count), profiled=True),
        make_table(EXECUTIONS, **runs, duration=3 * MS, layer=0),
        make_table(EXECUTIONS, **runs | {"start": [each + 3 * MS for each in began]}, duration=MS, layer=1),
        *samples(*rows),
    )
