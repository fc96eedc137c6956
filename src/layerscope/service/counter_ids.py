"""One backend's counters in one Runtime: its handle and the sampler share this."""

import math
from collections.abc import Iterable, Mapping

from layerscope.errors import UsageError
from layerscope.service.counter_router import Selection


class CounterIds:
    def __init__(self, backend_id: str) -> None:
        self.backend_id = backend_id
        self.uids: dict[int, int] = {}
        """The global uid of each local id."""
        self.ids: dict[int, int] = {}
        """The local id of each global uid."""
        self.active = Selection()

    def add(self, first_id: int, uids: Iterable[int]) -> None:
        new = dict(enumerate(uids, first_id))
        # New dictionaries, since other threads read these without a lock.
        self.uids = self.uids | new
        self.ids = self.ids | {uid: id for id, uid in new.items()}

    def uid(self, id: int) -> int:
        if id not in self.uids:
            raise UsageError(f"The '{self.backend_id}' backend has no counter {id!r}. Register it first.")
        return self.uids[id]

    def by_uid(self, values: Mapping[int, float]) -> dict[int, float]:
        """An unknown value, NaN, is left out: it would spoil every later sum."""
        return {
            self.uid(id): value if type(value) is int else float(value)
            for id, value in values.items()
            if math.isfinite(value)
        }
