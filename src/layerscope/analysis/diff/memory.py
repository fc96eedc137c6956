"""The change in memory from A to B."""

from layerscope.analysis.diff.evidence import SideEvidence
from layerscope.analysis.diff.result import MemoryChange, SizeChange


def memory_change(a: SideEvidence, b: SideEvidence) -> MemoryChange | None:
    changes = {}
    for name in MemoryChange.__struct_fields__:
        (old, old_basis), (new, new_basis) = _figure(a, name), _figure(b, name)
        delta = None if old is None or new is None or old_basis != new_basis else new - old
        changes[name] = SizeChange(a=old, b=new, delta=delta)
    return MemoryChange(**changes) if any(each.delta is not None for each in changes.values()) else None


def _figure(side: SideEvidence, name: str) -> tuple[int | None, str | None]:
    if name == "peak_resident_bytes" and side.resident_bytes:
        return side.resident_bytes, "measured"
    memory = side.network.memory
    return (getattr(memory, name), memory.basis.get(name)) if memory else (None, None)
