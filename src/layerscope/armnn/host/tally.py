"""Running totals of what one program has sent, for a live view."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerscope.records.capture_data import Item
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.network import Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, Table


@dataclass
class NetworkTally:
    network: Network
    runs: int = 0
    total_ns: float = 0.0
    layer_ns: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))


class Tally:
    def __init__(self) -> None:
        self.networks: dict[int, NetworkTally] = {}
        self.series: dict[int, Series] = {}
        self.values: dict[int, float] = {}
        """By series: the total of a delta counter, and the latest value of an absolute one."""

    def add(self, item: Item) -> None:
        match item:
            case Network():
                tally = self.networks.setdefault(item.id, NetworkTally(item))
                tally.network = item
                tally.layer_ns = np.pad(tally.layer_ns, (0, len(item.layers) - len(tally.layer_ns)))
            case Series():
                self.series[item.id] = item
            case np.ndarray() if item.dtype in (INFERENCES, EXECUTIONS):
                for network in np.unique(item["network"]).tolist():
                    _add_spans(self.networks[network], item[item["network"] == network])
            case np.ndarray():
                for _, uid, value in item.tolist():
                    series = self.series[uid]
                    before = self.values.get(uid, 0.0) if series.kind is CounterKind.DELTA else 0.0
                    self.values[uid] = before + value * series.multiplier


def _add_spans(tally: NetworkTally, rows: Table) -> None:
    if rows.dtype == INFERENCES:
        tally.runs += len(rows)
        tally.total_ns += float(rows["duration"].sum(dtype=np.float64))
    else:
        tally.layer_ns += np.bincount(rows["layer"], rows["self_time"], len(tally.layer_ns))
