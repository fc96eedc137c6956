"""Counter directories and samples, whose values the wire holds as unsigned 32-bit integers."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping

from layerscope.protocol import Encoder
from layerscope.protocol.packets import (
    ARMNN_PACKET_BYTES,
    CategoryRecord,
    CounterRecord,
    CounterSetRecord,
    DeviceRecord,
    Directory,
    PeriodicCapture,
)
from layerscope.records.definitions import CounterKind
from layerscope.records.directory import Counter, CounterDirectory, Interpolation

LARGEST_SAMPLE = (1 << 32) - 1

_VALUES_PER_PACKET = (ARMNN_PACKET_BYTES - 16) // 6
_MOST_EXTRA_SAMPLES = 1024
_STEP = 1024.0
_FEWEST_STEPS = 5
"""If a counter stays below this many units, the rounding error can reach a tenth of its value."""

log = logging.getLogger(__name__)


def scale_for(value: float) -> float:
    """Choose the value of one wire unit, so that values of this size keep 3 digits and can grow."""
    size, scale = min(max(abs(value), 1e-30), 1e30), 1.0
    while size / scale >= 1 << 28:
        scale *= _STEP
    while size / scale < _STEP:
        scale /= _STEP
    return scale


class CounterWriter:
    def __init__(self) -> None:
        self._counters: dict[int, tuple[Counter, float]] = {}
        self._owed: dict[int, float] = {}
        self._peaks: dict[Counter, float] = defaultdict(float)
        self._rounded: dict[Counter, float] = {}
        self._warned: set[Counter] = set()
        self._encode = Encoder().encode

    def directory(self, directory: CounterDirectory, scales: Mapping[int, float | None]) -> bytes:
        """A counter's samples are divided by its entry in `scales`. One whose entry is None is left out."""
        categories = []
        for name, counters in directory.categories.items():
            offered = [(each, scale) for each in counters if (scale := scales.get(each.uid, 1.0))]
            self._counters |= {uid: (each, scale) for each, scale in offered for uid in each.uids}
            if offered:
                categories.append(
                    CategoryRecord(name=name, counters=tuple(_record(*each) for each in offered))
                )
        devices = (DeviceRecord(uid=each.uid, name=each.name, cores=each.cores) for each in directory.devices)
        sets = (
            CounterSetRecord(uid=each.uid, name=each.name, count=each.count)
            for each in directory.counter_sets
        )
        return self._encode(
            Directory(devices=tuple(devices), counter_sets=tuple(sets), categories=tuple(categories))
        )

    def offers(self, uid: int) -> bool:
        return uid in self._counters

    def samples(self, time_ns: int, values: Mapping[int, float]) -> bytes:
        """Encode samples.

        A delta over 32 bits is split into samples 1 ns apart, and any remainder is carried to later samples.
        """
        row = [
            (uid, self._sample(uid, v)) for uid, v in values.items() if self.offers(uid) and math.isfinite(v)
        ]
        packets = []
        for extra in range(_MOST_EXTRA_SAMPLES):
            for first in range(0, len(row), _VALUES_PER_PACKET):
                part = tuple(row[first : first + _VALUES_PER_PACKET])
                packets.append(self._encode(PeriodicCapture(max(time_ns, 0) + extra, part)))
            owing = [uid for uid, _ in row if self._owed.get(uid, 0) >= 1]
            if not owing or extra + 1 == _MOST_EXTRA_SAMPLES:
                break
            row = [(uid, self._sample(uid, 0)) for uid in owing]
        return b"".join(packets)

    def finish(self) -> None:
        """No more samples follow."""
        for uid, owed in self._owed.items():
            if owed >= 1:
                self._warn(self._counters[uid][0], owed, "clamped")
        for counter, value in self._rounded.items():
            if self._peaks[counter] < _FEWEST_STEPS:
                self._warn(counter, value, "rounded")

    def _sample(self, uid: int, value: float) -> int:
        counter, scale = self._counters[uid]
        wanted = min(value / scale, 1e300)
        if counter.kind is CounterKind.DELTA and wanted >= 0:
            wanted += self._owed.get(uid, 0)
            sample = min(round(wanted), LARGEST_SAMPLE)
            self._owed[uid] = wanted - sample
            return sample
        if not 0 <= wanted <= LARGEST_SAMPLE:
            self._warn(counter, value, "clamped")
        elif wanted % 1:
            self._rounded[counter] = value
        self._peaks[counter] = max(self._peaks[counter], wanted)
        return round(min(max(wanted, 0), LARGEST_SAMPLE))

    def _warn(self, counter: Counter, value: float, fate: str) -> None:
        if counter not in self._warned:
            self._warned.add(counter)
            log.warning(
                "Arm NN's protocol cannot carry the value %g of the counter %r, so it is %s there. "
                "A layerscope capture keeps it whole.",
                value * counter.multiplier,
                counter.name,
                fate,
            )


def _record(counter: Counter, scale: float) -> CounterRecord:
    return CounterRecord(
        uid=counter.uid,
        max_uid=counter.uids[-1],
        name=counter.name,
        description=counter.description,
        units=counter.units,
        absolute=counter.kind is CounterKind.ABSOLUTE,
        stepped=counter.interpolation is Interpolation.STEP,
        multiplier=counter.multiplier * scale,
        device=counter.device.uid if counter.device else 0,
        counter_set=counter.counter_set.uid if counter.counter_set else 0,
    )
