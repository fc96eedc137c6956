"""The counter directory: what can be sampled, and under which uid."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, TypeVar

from layerscope.errors import UsageError
from layerscope.records.definitions import CounterKind, Series

MAX_UID = 0xFFFF
RUNTIME_CATEGORY = "ArmNN_Runtime"
"""The category of the five built-in counters."""

# Arm NN's protocol allows no other characters.
_NAME = (re.compile(r"[A-Za-z0-9_]+"), "one or more of A-Z, a-z, 0-9 and _")
_TEXT = (re.compile(r"[\x01-\x7f]+"), "one or more ASCII characters, none of them NUL")


class Interpolation(StrEnum):
    LINEAR = "linear"
    STEP = "step"


@dataclass(frozen=True, kw_only=True)
class Device:
    uid: int
    name: str
    cores: int
    category: str | None


@dataclass(frozen=True, kw_only=True)
class CounterSet:
    uid: int
    name: str
    count: int
    """How many members can be active together. 0 states no limit."""
    category: str | None


@dataclass(frozen=True, kw_only=True)
class Counter:
    uid: int
    category: str
    name: str
    description: str
    kind: CounterKind
    interpolation: Interpolation
    multiplier: float
    units: str | None
    cores: int
    device: Device | None
    counter_set: CounterSet | None

    @property
    def uids(self) -> range:
        """One for each core."""
        return range(self.uid, self.uid + max(self.cores, 1))

    def series(self, uid: int, pid: int | None = None) -> Series:
        """How a capture describes the samples of one of its uids."""
        return Series(
            id=uid,
            category=self.category,
            name=self.name,
            kind=self.kind,
            description=self.description,
            units=self.units,
            multiplier=self.multiplier,
            stepped=self.interpolation is Interpolation.STEP,
            device=self.device.name if self.device else None,
            counter_set=self.counter_set.name if self.counter_set else None,
            core=uid - self.uid if self.cores > 1 else None,
            pid=pid,
        )


_Part = TypeVar("_Part", Device, CounterSet)
_Choice = TypeVar("_Choice", bound=StrEnum)


class CounterDirectory:
    """The registered counters. A refused registration raises UsageError, changes nothing and uses no uid."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._categories: dict[str, dict[str, Counter]] = {}
        self._devices: dict[str, Device] = {}
        self._counter_sets: dict[str, CounterSet] = {}
        self._by_uid: dict[int, Counter] = {}
        self._next_uid = 0

    def copy(self) -> "CounterDirectory":
        twin = CounterDirectory()
        twin._categories = {name: dict(counters) for name, counters in self._categories.items()}
        twin._devices, twin._counter_sets = dict(self._devices), dict(self._counter_sets)
        twin._by_uid, twin._next_uid = dict(self._by_uid), self._next_uid
        return twin

    @property
    def categories(self) -> dict[str, list[Counter]]:
        """Each category's counters, in the order of registration."""
        return {name: list(counters.values()) for name, counters in self._categories.items()}

    @property
    def devices(self) -> list[Device]:
        return list(self._devices.values())

    @property
    def counter_sets(self) -> list[CounterSet]:
        return list(self._counter_sets.values())

    @property
    def counters(self) -> list[Counter]:
        return [counter for uid, counter in sorted(self._by_uid.items()) if uid == counter.uid]

    def counter(self, uid: int) -> Counter | None:
        """The counter that has this uid, for any of its cores."""
        return self._by_uid.get(uid)

    def counter_named(self, category: str, name: str) -> Counter | None:
        return self._categories.get(category, {}).get(name)

    def device(self, name_or_uid: str | int) -> Device | None:
        return _find(self._devices, name_or_uid)

    def counter_set(self, name_or_uid: str | int) -> CounterSet | None:
        return _find(self._counter_sets, name_or_uid)

    def register_category(self, name: str) -> None:
        _check_spelling("category name", name, _NAME)
        _check_new("category", name, self._categories)
        self._categories[name] = {}

    def register_device(self, name: str, *, cores: int = 0, category: str | None = None) -> Device:
        _check_spelling("device name", name, _TEXT)
        _check_new("device", name, self._devices)
        cores = _checked_number("number of cores", cores)
        device = Device(uid=self._part_uid(name, category), name=name, cores=cores, category=category)
        self._devices[name] = device
        return device

    def register_counter_set(self, name: str, *, count: int = 0, category: str | None = None) -> CounterSet:
        _check_spelling("counter set name", name, _NAME)
        _check_new("counter set", name, self._counter_sets)
        count = _checked_number("counter set's count", count)
        members = CounterSet(uid=self._part_uid(name, category), name=name, count=count, category=category)
        self._counter_sets[name] = members
        return members

    def register_counter(
        self,
        category: str,
        name: str,
        description: str,
        *,
        kind: str = "delta",
        interpolation: str = "linear",
        multiplier: float = 1.0,
        units: str | None = None,
        cores: int | None = None,
        device: str | int | None = None,
        counter_set: str | int | None = None,
        uid: int | None = None,
    ) -> Counter:
        """One uid for each core: those given, else its device's. A device or set goes by name or uid."""
        self._check_category(category)
        _check_spelling("counter name", name, _TEXT)
        _check_new(f"'{category}' counter", name, self._categories[category])
        _check_spelling("description", description, _TEXT)
        if units is not None:
            _check_spelling("units", units, _NAME)
        if not isinstance(multiplier, Real) or not multiplier or not math.isfinite(multiplier):
            raise UsageError(f"The multiplier {multiplier!r} is refused: give a finite number other than 0.")
        on_device = _known("device", self._devices, device)
        if cores is None:
            cores = on_device.cores if on_device else 0
        counter = Counter(
            uid=self._next_uid if uid is None else _checked_number("uid", uid),
            category=category,
            name=name,
            description=description,
            kind=_chosen("kind", CounterKind, kind),
            interpolation=_chosen("interpolation", Interpolation, interpolation),
            multiplier=float(multiplier),
            units=units,
            cores=_checked_number("number of cores", cores),
            device=on_device,
            counter_set=_known("counter set", self._counter_sets, counter_set),
        )
        self._check_uids(counter)
        self._categories[category][name] = counter
        self._by_uid |= dict.fromkeys(counter.uids, counter)
        self._next_uid = max(self._next_uid, counter.uids.stop)
        return counter

    def _check_category(self, name: str) -> None:
        if name not in self._categories:
            raise UsageError(f"There is no category {name!r}. Register it first.")

    def _check_uids(self, counter: Counter) -> None:
        if (last := counter.uids[-1]) > MAX_UID:
            raise UsageError(
                f"The counter {counter.name!r} needs the uid {last}, and uids end at {MAX_UID}. "
                "Register fewer counters or cores."
            )
        for uid in counter.uids:
            if holder := self._by_uid.get(uid):
                raise UsageError(
                    f"The counter {counter.name!r} needs the uid {uid}, which {holder.name!r} has. "
                    "Uids cannot overlap: leave the uid out to take the next free one."
                )

    def _part_uid(self, name: str, category: str | None) -> int:
        """Devices and sets share one sequence. It starts at 1, since 0 means none."""
        if category is not None:
            self._check_category(category)
        uid = len(self._devices) + len(self._counter_sets) + 1
        if uid > MAX_UID:
            raise UsageError(f"{name!r} needs the uid {uid}, and uids end at {MAX_UID}. Register fewer.")
        return uid


def _check_spelling(what: str, value: Any, rule: tuple[re.Pattern[str], str]) -> None:
    pattern, allowed = rule
    if not isinstance(value, str) or not pattern.fullmatch(value):
        raise UsageError(f"The {what} {value!r} is refused: use {allowed}.")


def _check_new(what: str, name: str, taken: dict[str, Any]) -> None:
    if name in taken:
        raise UsageError(f"The {what} {name!r} is registered already. Names must be unique: use another.")


def _checked_number(what: str, value: Any) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) <= MAX_UID:
        raise UsageError(f"The {what} {value!r} is refused: give a whole number from 0 to {MAX_UID}.")
    return int(value)


def _chosen(what: str, choices: type[_Choice], value: str) -> _Choice:
    try:
        return choices(value)
    except ValueError:
        raise UsageError(f"The {what} {value!r} is refused: use {' or '.join(choices)}.") from None


def _find(parts: dict[str, _Part], key: str | int) -> _Part | None:
    if isinstance(key, str):
        return parts.get(key)
    return next((part for part in parts.values() if part.uid == key), None)


def _known(what: str, parts: dict[str, _Part], key: str | int | None) -> _Part | None:
    if key is None:
        return None
    if (part := _find(parts, key)) is None:
        raise UsageError(f"There is no {what} {key!r}. Register it first.")
    return part
