"""Reads counter directories and captures."""

from bisect import bisect_right

import numpy as np
from msgspec.structs import replace

from layerscope.armnn.stream.spans import LATEST_TIME
from layerscope.protocol.packets import Directory, PeriodicCapture
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.tables import SAMPLES, Table


class SampleReader:
    """A series for each uid that is sampled. Its id is the uid."""

    def __init__(self) -> None:
        self.unknown = 0
        self._declared: dict[int, tuple[int, Series]] = {}
        self._first_uids: list[int] = []
        self._sampled: set[int] = set()
        self._new: list[Series] = []
        self._rows: list[tuple[int, int, int]] = []

    def declare(self, directory: Directory) -> None:
        devices = {device.uid: device.name for device in directory.devices}
        sets = {each.uid: each.name for each in directory.counter_sets}
        for category in directory.categories:
            for counter in category.counters:
                self._declared[counter.uid] = (
                    counter.max_uid,
                    Series(
                        id=counter.uid,
                        category=category.name,
                        name=counter.name,
                        kind=CounterKind.ABSOLUTE if counter.absolute else CounterKind.DELTA,
                        description=counter.description,
                        units=counter.units,
                        multiplier=counter.multiplier,
                        stepped=counter.stepped,
                        device=devices.get(counter.device),
                        counter_set=sets.get(counter.counter_set),
                    ),
                )
        self._first_uids = sorted(self._declared)

    def add(self, capture: PeriodicCapture, pid: int | None) -> None:
        for uid, value in capture.values:
            if uid in self._sampled or self._define(uid, pid):
                self._rows.append((min(capture.timestamp, LATEST_TIME), uid, value))
            else:
                self.unknown += 1

    def take(self) -> tuple[list[Series], Table]:
        taken = self._new, np.array(self._rows, SAMPLES)
        self._new, self._rows = [], []
        return taken

    def _define(self, uid: int, pid: int | None) -> bool:
        if not (after := bisect_right(self._first_uids, uid)):
            return False
        last_uid, series = self._declared[self._first_uids[after - 1]]
        if uid > last_uid:
            return False
        self._sampled.add(uid)
        self._new.append(
            replace(series, id=uid, core=uid - series.id if last_uid > series.id else None, pid=pid)
        )
        return True
