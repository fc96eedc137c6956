"""Measures the MAC rates and the memory bandwidth that an engine's own kernels reach on this machine."""

import logging
import math
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import msgspec
import psutil

from layerscope.errors import LayerscopeError
from layerscope.formats.cache import CacheEntry
from layerscope.measure.core_waits import CoreWaits
from layerscope.platforms.clock import monotonic
from layerscope.records.network import MachineLimits, Network
from layerscope.runtime.executable import Executable
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.probes import Probe

MOST_SECONDS = 3.0

_TYPES = ("float32", "float16", "bfloat16", "int8")
_BANDWIDTH = "bandwidth"
_PROBE_SECONDS = 0.15
_SPARE_SECONDS = 0.6
"""No probe starts with less time left, since loading one cannot be cut short."""
_MOST_STREAMED_BYTES = 256 << 20
"""Larger than the cache that a thread can use."""
_FEWEST_STREAMED_BYTES = 16 << 20
_FLOAT_BYTES = 4
_PART_OF_MEMORY = 16
_BUSY = 0.1
"""A figure is not cached if more than this fraction of the time was spent waiting for a core."""
_KEPT_FOR = timedelta(days=30)

log = logging.getLogger(__name__)


class _Rate(msgspec.Struct):
    giga_per_s: float
    measured_at: datetime
    busy: bool = False


def measure_limits(executable: Executable, network: Network, types: Iterable[str]) -> MachineLimits | None:
    """For those data types and the network's threads. None if its backend has no probes."""
    deadline = monotonic() + MOST_SECONDS - _SPARE_SECONDS
    rates = {}
    for name in (*(each for each in dict.fromkeys(types) if each in _TYPES), _BANDWIDTH):
        if rate := _cached_rate(executable, network, name, deadline):
            rates[name] = rate
    if not rates:
        return None
    return MachineLimits(
        gmacs_per_s={name: rate.giga_per_s for name, rate in rates.items() if name != _BANDWIDTH},
        gbytes_per_s=rates[_BANDWIDTH].giga_per_s if _BANDWIDTH in rates else None,
        measured_at=min(rate.measured_at for rate in rates.values()).isoformat(timespec="seconds"),
        busy=any(rate.busy for rate in rates.values()),
    )


def _cached_rate(executable: Executable, network: Network, name: str, deadline: float) -> _Rate | None:
    """The machine is in the key, since several may share a home folder."""
    machine = msgspec.structs.replace(describe_machine(), recorded_at=None)
    key = (machine, network.engine, network.engine_version, network.threads, name)
    cached = CacheEntry("limit", msgspec.json.encode(key))
    with suppress(msgspec.DecodeError, TypeError):
        rate = msgspec.json.decode(cached.read() or b"", type=_Rate)
        if rate.giga_per_s > 0 and timedelta() <= datetime.now(UTC) - rate.measured_at < _KEPT_FOR:
            return rate
    waits, best = CoreWaits(), 0.0
    threads = network.threads or machine.cores or 1
    for probe in [_largest_stream(executable, deadline)] if name == _BANDWIDTH else _products(name, threads):
        if monotonic() > deadline:
            # Out of time. The next run finds the other rates in the cache, and so has time for this one.
            return None
        work = probe.macs * (_FLOAT_BYTES if name == _BANDWIDTH else 1)
        best = max(best, work / _least_seconds(executable, probe, waits) / 1e9)
    if not best:
        return None
    rate = _Rate(best, datetime.now(UTC), waits.share > _BUSY)
    if not rate.busy:
        cached.write(msgspec.json.encode(rate))
    return rate


def _products(dtype: str, threads: int) -> list[Probe]:
    """Engines differ in whether their matrix product or their convolution is the faster."""
    return [
        Probe(dtype=dtype, rows=192 * threads, channels=512, depth=4),
        Probe(dtype=dtype, rows=threads, channels=128, side=24, depth=4),
    ]


def _largest_stream(executable: Executable, deadline: float) -> Probe:
    """The largest that there is memory for, and time to load. A small one shows how long loading takes."""
    most = min(_MOST_STREAMED_BYTES, psutil.virtual_memory().available // _PART_OF_MEMORY)
    small, began = min(_FEWEST_STREAMED_BYTES, most), monotonic()
    with suppress(LayerscopeError, MemoryError):
        if began < deadline and (model := executable.load_probe(_stream(small))):
            model.close()
    now = monotonic()
    return _stream(min(most, small * max((deadline - now) / max(now - began, 1e-6), 1)))


def _stream(size: float) -> Probe:
    """A vector times a matrix of about that many bytes, which reads each weight once."""
    return Probe(dtype="float32", rows=1, channels=math.isqrt(int(size) // _FLOAT_BYTES) // 64 * 64)


def _least_seconds(executable: Executable, probe: Probe, waits: CoreWaits) -> float:
    """Other programs can only slow a run, so the fastest is taken. Infinite if the engine cannot run it."""
    least = math.inf
    try:
        if (model := executable.load_probe(probe)) is None:
            return least
        with closing(model):
            bound = model.bind(next(model.input_choices(InputRequest())).values)
            until = monotonic() + _PROBE_SECONDS
            with waits.watching():
                while (start := monotonic()) < until or least == math.inf:
                    model.run(bound)
                    least = min(least, monotonic() - start)
    except (LayerscopeError, MemoryError) as error:
        log.debug("The engine cannot run %s: %s", probe, error)
    return least
