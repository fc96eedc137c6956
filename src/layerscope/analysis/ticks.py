"""Layer figures from a source whose timer counts ticks, which give shares even where they give no times."""

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import UNKNOWN_SHAPE, Network


def add_ticks(capture: CaptureData, network: Network, summary: NetworkSummary) -> None:
    averages = capture.averages.get(network.id, {}).get(UNKNOWN_SHAPE)
    if not (averages and (whole := sum(average.ticks or 0 for average in averages.layers))):
        return
    for layer, average in zip(summary.layers, averages.layers, strict=False):
        layer.ticks, layer.share = average.ticks, (average.ticks or 0) / whole
    summary.tick_unit = network.tick_unit
    summary.inferences = summary.profiled_inferences = averages.inferences
