"""Says what a file that is no profile seems to be, and what to do instead."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from layerscope.errors import FormatError
from layerscope.formats.replaceable import MODEL_SUFFIXES
from layerscope.formats.source import Source

LFS_POINTER = b"version https://git-lfs"
IS_LFS_POINTER = "is a Git LFS pointer, not the file itself. Fetch it with: git lfs pull"

_MODEL = re.compile(
    rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]"  # ONNX: the IR version, then another field of ModelProto.
    rb"|.{4}(TFL3|ORTM|ET12)"
    rb"|PK\x03\x04.{26,200}/(data\.pkl|data/|archive_format|version)"  # PyTorch's archives.
    rb"|(<\?xml[^>]*>)?\s*<net\s",  # OpenVINO IR.
    re.DOTALL,
)
_LOOKALIKES = {
    rb"\A" + LFS_POINTER: IS_LFS_POINTER,
    rb"\A(PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh|7z\xbc\xaf|\x1f\x8b|(?s:.{257})ustar)": (
        "is an archive or a workbook. Unpack the profile, or save it as CSV: only gzip is read as it is."
    ),
    rb'\A\s*\{\s*"schema":\s*1,': "is a report that layerscope wrote. Give the capture or profile behind it.",
    rb"\A\s*\[\s*\]\s*\Z": "is an empty list: the profiler recorded nothing. Run the model while it is on.",
    rb'"(start|end)ComputeMs"': "holds trtexec's --exportTimes, with no layers. Use --exportProfile=FILE.",
    rb'\A\s*\{\s*"Layers"\s*:': "holds trtexec's --exportLayerInfo, with no times. Use --exportProfile=FILE.",
    rb"&&&& RUNNING TensorRT": "is trtexec's log. Give the file that --exportProfile=FILE writes.",
    rb"Inference timings in us|Average inference timings": (
        "is a benchmark_model log with no operator times. Run it again with --enable_op_profiling=true."
    ),
    rb'"cmd_options"|Command line parameters\s|\[Step \d+/11\]': (
        "is benchmark_app's log or summary. Run it with -report_type average_counters, "
        "and give benchmark_average_counters_report.csv."
    ),
    rb"Cannot write profiling stats": (
        "holds no times: Arm NN was asked for them while an event was open. Print them after the inference."
    ),
    rb"Info: ArmNN v": "is an Arm NN log with no profile. Run ExecuteNetwork with --event-based-profiling.",
    rb"%\s+[\d.]+%\s+-?[\d.]+\s+\d+\s+(\[|Delegate/)|%, ?[\d.]+%, ?-?[\d.]+, ?\d+, ?(\[|Delegate/)": (
        "holds rows of benchmark_model's table without their heading. Include the line with 'node type'."
    ),
    rb"aten::\w+\s+[\d.]+%\s+[\d.]+[um]?s": (
        "holds rows of torch.profiler's table without their heading. Include the line with 'Self CPU %'."
    ),
    rb"\b(INT8|FLOAT16)\s+NPU\s+\(": (
        "holds rows of RKNN's table without their heading. Include the line with 'OpType'."
    ),
    rb"Total Time\(us\):\s*\d+\s+FPS": (
        "is RKNN's eval_perf() output with no layers. Call init_runtime() with perf_debug=True."
    ),
    rb"min =\s*[\d.]+\s+max =\s*[\d.]+\s+avg =": (
        "is benchncnn's output with no layer times. Build ncnn with -DNCNN_BENCHMARK=ON."
    ),
    rb"\A7767517\s": "is an ncnn model, not a profile. Run it with ncnn built with -DNCNN_BENCHMARK=ON.",
}


class _Unread(NamedTuple):
    """A kind of profile that we recognise and do not read."""

    title: str
    viewer: str
    content: bytes
    file_name: str | None = None


_UNREAD = (
    _Unread(
        "an Nsight Systems report",
        "nsys-ui",
        rb"\ANVIDIA Tegra Profiler Report|(?s:\ASQLite format 3.*(?:CUPTI_ACTIVITY_KIND|NVTX_EVENTS))"
        rb"|Time ?\(%\)\W+Total Time \(ns\)|Start \(ns\)\W+Duration \(ns\)",
        r"\.(nsys-rep|qdrep|qdstrm)$",
    ),
    _Unread(
        "an Nsight Compute report", "ncu-ui", rb"\ANVR\0|==PROF== |Section Name\W+Metric Name", r"\.ncu-rep$"
    ),
    _Unread(
        "a TensorFlow or JAX trace",
        "XProf, TensorBoard or Perfetto",
        rb'/host:CPU|/device:(GPU|TPU|CPU):\d|"highres-ticks"|/job:\w+/replica:',
        r"\.xplane\.pb$",
    ),
    _Unread(
        "a Qualcomm QNN profile",
        "qnn-profile-viewer",
        rb"Msg Timestamp\W+Message\W+Time|qnn-profile-viewer|Execute Stats \((Average|Overall)\)"
        rb"|QNN \(execute\) time",
        r"qnn-profiling-data(_\d+)?\.log$",
    ),
    _Unread(
        "MNN's profile or benchmark output",
        "a text editor",
        rb"Sort by (time cost|node name) !|Avg\(ms\)\s+%\s+(Called times\s+)?Flops Rate|MNN benchmark",
    ),
)


def explain_unknown(source: Source, titles: list[str]) -> FormatError:
    name, head = source.name, source.head
    if not head.strip():
        cause = "is a gzip file with nothing readable in it" if source.damaged else "is empty"
        return FormatError(f"{name} {cause}. Most profilers write only when the program ends normally.")
    model = FormatError(
        f"{name} is a model, not a profile. Measure it with: layerscope run {shlex.quote(name)}"
    )
    formats = "".join(f"\n  {title}" for title in titles)
    if _MODEL.match(head):
        return model
    texts = head, source.text_head.encode()
    for signature, advice in _LOOKALIKES.items():
        if any(re.search(signature, text) for text in texts):
            return FormatError(f"{name} {advice}")
    if Path(name).suffix.lower() in MODEL_SUFFIXES:
        return model
    for kind in _UNREAD:
        is_named = kind.file_name and re.search(kind.file_name, name.lower())
        if is_named or any(re.search(kind.content, text) for text in texts):
            return FormatError(
                f"{name} is {kind.title}, which layerscope does not read: open it with {kind.viewer}. "
                f"layerscope reads:{formats}"
            )
    return FormatError(f"{name} is not a profile that layerscope reads. It reads, gzipped or not:{formats}")
