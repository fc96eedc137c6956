"""A counter's values, in the units that people read them in."""

from layerscope.formats.wording import duration, quantity, significant

_MICROSECONDS = {"nanoseconds": 1e-3, "microseconds": 1, "milliseconds": 1e3, "seconds": 1e6}
_SYMBOLS = {"bytes": "B", "Hz": "Hz", "joules": "J", "watts": "W"}
_SUFFIXES = {"percent": "%", "Celsius": " °C"}


def with_units(value: float, units: str | None) -> str:
    """Units that have no symbol are left for `spelled_out`."""
    if units in _MICROSECONDS:
        return duration(value * _MICROSECONDS[units])
    if units in _SUFFIXES:
        return significant(value) + _SUFFIXES[units]
    return quantity(value, _SYMBOLS.get(units or "", ""))


def spelled_out(units: str | None) -> str:
    """The units, if `with_units` does not give them."""
    return "" if units is None or units in (*_MICROSECONDS, *_SYMBOLS, *_SUFFIXES) else units
