"""A counter's values, in the units that people read them in."""

from layerscope.formats.wording import duration, quantity, significant

_MICROSECONDS = {"nanoseconds": 1e-3, "microseconds": 1, "milliseconds": 1e3, "seconds": 1e6}
_SYMBOLS = {"bytes": "B", "Hz": "Hz", "joules": "J", "watts": "W"}
_SUFFIXES = {"percent": "%", "Celsius": " °C"}
_LONGEST_SYMBOL = 3


def with_units(value: float, units: str | None, digits: int = 3) -> str:
    """Units that have no symbol are left for `spelled_out`."""
    if units in _MICROSECONDS:
        return duration(value * _MICROSECONDS[units], digits)
    if units in _SUFFIXES:
        return significant(value, digits) + _SUFFIXES[units]
    if spelled_out(units) and len(units or "") <= _LONGEST_SYMBOL and abs(value) >= 1000:
        return significant(value, digits)  # A symbol such as MB has its own prefix.
    return quantity(value, _SYMBOLS.get(units or "", ""), digits)


def spelled_out(units: str | None) -> str:
    """The units, if `with_units` does not give them."""
    return "" if units is None or units in (*_MICROSECONDS, *_SYMBOLS, *_SUFFIXES) else units
