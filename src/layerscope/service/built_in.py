"""Arm NN's five counters of the runtime itself, uids 0 to 4."""

import threading
from collections.abc import Mapping

from layerscope.records.directory import RUNTIME_CATEGORY
from layerscope.service.backend_profiling import BackendProfiling
from layerscope.service.counter_provider import CounterProvider
from layerscope.service.network_log import NetworkLog

LOADS, UNLOADS, REGISTERED, UNREGISTERED, INFERENCES = range(5)

_COUNTERS = (
    ("Network loads", "The number of networks loaded at runtime", "networks"),
    ("Network unloads", "The number of networks unloaded at runtime", "networks"),
    ("Backends registered", "The number of registered backends", "backends"),
    ("Backends unregistered", "The number of unregistered backends", "backends"),
    ("Inferences run", "The number of inferences run", "inferences"),
)


class BuiltInCounters(CounterProvider):
    """The built-in counters, which belong to no registry.

    Inferences are counted from the networks' logs, so they add no cost to a run.
    """

    id = "runtime"

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._unread = [0] * len(_COUNTERS)
        self._counted: dict[NetworkLog, int] = {}

    def declare_counters(self, profiling: BackendProfiling) -> None:
        profiling.register_category(RUNTIME_CATEGORY)
        for name, description, units in _COUNTERS:
            profiling.register_counter(RUNTIME_CATEGORY, name, description, units=units)

    def read_counters(self, profiling: BackendProfiling) -> Mapping[int, float]:
        with self._lock:
            if self._counted:
                self.count_networks()
            values, self._unread = self._unread, [0] * len(_COUNTERS)
        return dict(enumerate(values))

    def add(self, uid: int, amount: int = 1) -> None:
        with self._lock:
            self._unread[uid] += amount

    def add_network(self, network_log: NetworkLog) -> None:
        with self._lock:
            self._counted[network_log] = 0

    def count_networks(self, enabled: bool = True) -> None:
        """What happened while profiling was not `enabled` does not count."""
        with self._lock:
            sums = self._unread if enabled else [0] * len(_COUNTERS)
            for network_log, counted in list(self._counted.items()):
                closed, self._counted[network_log] = network_log.closed, network_log.inferences
                sums[INFERENCES] += self._counted[network_log] - counted
                if closed:
                    sums[UNLOADS] += 1
                    del self._counted[network_log]
