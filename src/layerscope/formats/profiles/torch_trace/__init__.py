"""The Chrome traces that torch.profiler writes."""

import re

from layerscope.formats.profiles import ProfileFormat
from layerscope.formats.profiles.torch_trace.reader import read_trace
from layerscope.formats.source import Source

_SIGNS = re.compile(
    r'"cat"\s*:\s*"(cpu_op|Operator|user_annotation|python_function|cuda_runtime|cpu_instant_event)"'
    r'|"pid"\s*:\s*"CPU functions"'
    # Kernels alone. ONNX Runtime has the same category, but no such argument.
    r'|"cat"\s*:\s*"(?:[Kk]ernel|gpu_mem\w+|Runtime|mtia_ccp_events)"'
    r'[^}]{0,8192}?"(?:correlation|External id)"'
)
_HEADER = re.compile(r'"(deviceProperties|distributedInfo|traceEvents)"\s*:')


def _recognises(source: Source) -> bool:
    text = source.text_head
    return bool(_SIGNS.search(text) or ('"schemaVersion"' in text and _HEADER.search(text)))


FORMAT = ProfileFormat(title="torch.profiler traces", recognises=_recognises, read=read_trace)
