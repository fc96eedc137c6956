"""The items of a network whose source holds only averages."""

from collections.abc import Sequence

from msgspec.structs import replace

from layerscope.records.network import Averages, Layer, LayerAverage, Network

ALL_ZERO = "Every layer timer reads zero, so layer times are unavailable. The device did not report them."


def averaged_network(
    network: Network,
    rows: Sequence[tuple[Layer, LayerAverage]],
    inferences: int | None = None,
    inference_ns: float | None = None,
    *,
    totals: bool = False,
) -> tuple[Network, Averages]:
    times = tuple(time for _, time in rows)
    if not any(time.mean_ns or time.device_ns or time.ticks for time in times):
        times = tuple(LayerAverage(mean_ns=None, calls=time.calls) for time in times)
        network = replace(network, notes=(*network.notes, ALL_ZERO))
    return (
        replace(network, layers=tuple(layer for layer, _ in rows)),
        Averages(
            network=network.id,
            layers=times,
            inferences=inferences,
            inference_ns=inference_ns or None,
            totals=totals,
        ),
    )
