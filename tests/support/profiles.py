"""Small profiles, written as each engine's own tool writes them."""

import json
from pathlib import Path

import layerscope as ls


def summary_of(content, name="profile.txt"):
    """The JSON report of a file with this content, with no run left out."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ls.load(name).summary(warmup=0).to_dict()


def network_of(content):
    (network,) = summary_of(content)["networks"]
    return network


def column(network, field):
    return [layer[field] for layer in network["layers"]]


def trtexec(rows, count=4):
    """Rows of (name, total ms). trtexec escapes nothing."""
    lines = [
        f', {{ "name" : "{name}", "timeMs" : {ms}, "averageMs" : {ms / count}, '
        f'"medianMs" : {ms / count / 2}, "percentage" : 1 }}\n'
        for name, ms in rows
    ]
    return f'[\n  {{ "count" : {count} }}\n{"".join(lines)}]\n'


def openvino(rows, end=""):
    """Rows of (name, status, type, ms). The C++ tool ends each line with a separator."""
    lines = [
        "layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms)",
        *(f"{name};{status};{op};jit_avx2_f32;{ms:.3f};{2 * ms:.3f}" for name, status, op, ms in rows),
        f"Total;;;;{sum(row[3] for row in rows):.3f};{2 * sum(row[3] for row in rows):.3f}",
    ]
    return "".join(f"{line}{end}\n" for line in lines) + "\n"


def tflite_section(rows, runs=50, csv=False, start=False):
    """Rows of (type, ms a call, calls a run, name)."""
    total = sum(ms * calls for _, ms, calls, _ in rows)

    def table(title, listed):
        heads = ["node type", *["start"] * start, "first", "avg ms", "%", "cdf%", "mem KB", "times called"]
        text = f"{'=' * 30} {title} {'=' * 30}\n"
        if csv:
            text += ", ".join([*heads, "name"]).replace("avg ms", "avg_ms") + "\n"
        else:
            text += "".join(f"\t{f'[{head}]':>14}" for head in heads) + "\t[Name]\n"
        for op, ms, calls, name in listed:
            share = f"{100 * ms * calls / total:.3f}%"
            cells = [
                op,
                *["7.000"] * start,
                f"{2 * ms:.3f}",
                f"{ms:.3f}",
                share,
                share,
                "0.000",
                str(int(calls)),
            ]
            if csv:
                text += ", ".join([*cells, name.replace(",", "\t")]) + "\n"
            else:
                text += "".join(f"\t{cell:>14}" for cell in cells) + f"\t{name}\n"
        return text + "\n"

    by_type = "node type, count, avg_ms, avg %, cdf %, mem KB, times called\nADD, 1, 9, 100%, 100%, 0, 1\n"
    return (
        table("Run Order", rows)
        + table("Top by Computation Time", rows[:1])
        + f"Number of nodes executed: {len(rows)}\n{'=' * 30} Summary by node type {'=' * 30}\n{by_type}\n"
        + f"Timings (microseconds): count={runs} first=9 curr=9 min=1 max=9 avg={total * 1000:g} std=1\n"
        + f"Memory (bytes): count=0\n{len(rows)} nodes observed\n\n"
    )


def tflite(rows, **options):
    setup = tflite_section([("AllocateTensors", 2.5, 1, "AllocateTensors/0")], **options | {"runs": 1})
    return (
        f"Profiling Info for Benchmark Initialization:\n{setup}\n"
        f"Operator-wise Profiling Info for Regular Benchmark Runs:\n{tflite_section(rows, **options)}"
    )


def armnn_event(name, number, start, wall, kernels=(), children=(), guid=None):
    """An event of today's JSON, as a (key, object) pair. Times are lists of µs, one for each run."""
    stop = [began + took for began, took in zip(start, wall, strict=False)]
    times = [
        *kernels,
        ("Wall clock time", wall),
        ("Wall clock time (Start)", start),
        ("Wall clock time (Stop)", stop),
    ]
    members = {f"{key}_#{number}": {"type": "Measurement", "raw": raw, "unit": "us"} for key, raw in times}
    return f"{name}_#{number}", {
        **({"GUID": guid} if guid else {}),
        "type": "Event",
        **members,
        **dict(children),
    }


def armnn(workloads, runs=2, **members):
    """Each run starts 1,000 µs after the one before, and takes 900."""
    start = [1000 * (run + 1) for run in range(runs)]
    execute = armnn_event("Execute", 2, start, [890] * runs, children=workloads)
    inference = armnn_event("inference_measurements", 1, start, [900] * runs, children=[execute])
    return json.dumps({"ArmNN": {**members, **dict([inference])}}, indent="\t") + "\n"


def onnxruntime(runs=2):
    events = []
    for run in range(runs):
        begin = 1000 * (run + 1)
        for index, (name, op, took) in enumerate([("conv", "Conv", 300), ("relu", "Relu", 20)]):
            args = {"op_name": op, "provider": "CPUExecutionProvider", "node_index": str(index)}
            events.append(("Node", took, begin + 10 + 400 * index, f"{name}_kernel_time", args))
        events.append(("Session", 500, begin, "model_run", {}))
    return onnxruntime_events(events)


def onnxruntime_events(events):
    """Events of (category, µs, start, name, args)."""
    lines = (
        f'{{"cat" : "{cat}","pid" :7,"tid" :7,"dur" :{dur},"ts" :{ts},"ph" : "X","name" :"{name}",'
        f'"args" : {json.dumps(args)}}}'
        for cat, dur, ts, name, args in events
    )
    return "[\n" + ",\n".join(lines) + "\n]\n"


def ncnn(rows):
    """Rows of (type, name, ms, what follows the bar), as ncnn's benchmark.cpp prints them."""
    return "".join(f"{op:<24} {name:<30} {ms:8.2f}ms    |{details}\n" for op, name, ms, details in rows)


def rknn(rows, prefix=""):
    """Rows of (type, processor, µs, name), as RKNN-Toolkit2 2.x prints them."""
    lines = [
        "ID   OpType        DataType Target InputShape     OutputShape  Cycles(DDR/NPU/Total)    "
        "Time(us)     MacUsage(%)      WorkLoad(0/1/2)      RW(KB)   FullName",
        "-" * 150,
        *(
            f"{number:<4} {op:<13} INT8     {target}    (1,3,8,8),(4)  (1,4,8,8)    700/900/900    {us:<12} "
            f"{'2.50/0.00/0.00' * (op == 'Conv'):<16} 100.0%/0.0%/0.0%     63       {op}:{name}"
            for number, (op, target, us, name) in enumerate(rows, 1)
        ),
        "-" * 150,
        f"Total Operator Elapsed Per Frame Time(us): {sum(row[2] for row in rows)}",
        "Total Memory Read/Write Per Frame Size(KB): 126",
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)
