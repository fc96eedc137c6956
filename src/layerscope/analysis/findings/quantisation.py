"""Rules and advice that depend on how a model is already quantised."""

import re

from layerscope.analysis.findings.case import Case, Lead, lead, listed, name_of, share_of
from layerscope.analysis.network_summary import LayerSummary
from layerscope.analysis.op_kinds import GLUE, HEAVY, Kind
from layerscope.formats.wording import percent, plural

_MUCH_IN_FLOAT = 0.1
_MOST_NAMED = 30
_NOUNS: dict[Kind, str] = {"convolution": "convolution", "matmul": "matrix product"}

_INTEGER_OP = re.compile(
    r"^q(linear|gemm|attention)|quantized::|::q|quantize|integer|nbits|int[48]|\bq[cdsu]8"
)
_DYNAMIC_OP = re.compile(r"dynamic|integer|nbits|\bqd8")
_INTEGER_TYPE = re.compile(r"q?u?int(4|8|16)")


def float_layers(case: Case) -> Lead | None:
    """Convolutions and matrix products that run in float in a statically quantised model."""
    if not _is_static(case):
        return None
    products = [(layer, kind) for layer, kind in _in_order(case) if kind in _NOUNS and layer.macs != 0]
    in_float = [layer for layer, _ in products if _is_float(layer)]
    conversions = share_of(layer for layer, kind in case.timed if kind in ("quantise", "dequantise"))
    if not in_float or share_of(in_float) + conversions < _MUCH_IN_FLOAT:
        return None
    # A first or last layer is often left in float on purpose, which matters only if it is slow.
    if share_of(in_float) < _MUCH_IN_FLOAT / 5:
        return None
    counts = [
        f"{count:,} of {plural(sum(each == kind for _, each in products), noun)}"
        for kind, noun in _NOUNS.items()
        if (count := sum(each == kind and _is_float(layer) for layer, each in products))
    ]
    verb = "runs" if len(in_float) == 1 else "run"
    return lead(
        "float-layers",
        case.stake(share_of(in_float) + conversions),
        f"The model is quantised, but {' and '.join(counts)} still {verb} in float.",
        evidence=f"That is {percent(share_of(in_float))} of the layer time, and quantising and dequantising "
        f"take {percent(conversions)}. In float: {listed(map(name_of, in_float), _MOST_NAMED)}.",
        next_step="If these were left out of quantisation, include them. If not, the engine has no integer "
        "kernel for them as they are: quantise again with another activation type, such as uint8.",
        layers=in_float,
        most_layers=None,
    )


def conversion_advice(case: Case) -> str:
    """For a model that spends much time on changing types."""
    if not _is_static(case):
        if any(kind in ("quantise", "rescale") for kind in case.kinds):
            return "Keep neighbouring layers in one type: quantise statically, with no float layer between."
        return "Keep neighbouring layers in one type, so that they need no conversions."
    layers, kinds = case.network.layers, case.kinds
    between = [
        layers[to].op or name_of(layers[to])
        for source, to in case.network.connections
        if kinds[source] == "dequantise" and kinds[to] not in GLUE
    ]
    if between:
        return f"The model goes back to float for {listed(between)}: quantise or replace those operators."
    return (
        "The model is already quantised. Give it integer inputs and outputs, so that they need no conversion."
    )


def is_quantised(layer: LayerSummary) -> bool:
    """For a heavy layer: whether its data or its weights, the first two inputs, are small integers."""
    return bool(_INTEGER_OP.search(_op(layer))) or any(
        _INTEGER_TYPE.fullmatch(each.dtype or "") for each in layer.inputs[:2]
    )


def _is_float(layer: LayerSummary) -> bool:
    """False where the types are unknown."""
    return not is_quantised(layer) and any("float" in (each.dtype or "") for each in layer.inputs[:1])


def _is_static(case: Case) -> bool:
    """Whether activations are quantised with stored scales, not with ones worked out in each run."""
    pairs = _in_order(case)
    if any(_DYNAMIC_OP.search(_op(layer)) for layer, kind in pairs if kind in (*HEAVY, "quantise")):
        return False
    integer_data = any(
        _INTEGER_TYPE.fullmatch(each.dtype or "")
        for layer, kind in pairs
        if kind in HEAVY
        for each in layer.inputs[:1]
    )
    return integer_data or {"quantise", "dequantise"} <= {kind for _, kind in pairs}


def _in_order(case: Case) -> list[tuple[LayerSummary, Kind]]:
    return [pair for pair in zip(case.network.layers, case.kinds, strict=True) if pair[0].calls != 0]


def _op(layer: LayerSummary) -> str:
    return (layer.op or "").lower()
