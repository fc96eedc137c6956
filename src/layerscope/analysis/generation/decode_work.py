"""What a decode step computes and moves, and how that grows with the context."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layerscope.analysis.layer_times import Floats, sum_by_run
from layerscope.analysis.network_summary import LayerSummary
from layerscope.analysis.op_kinds import layer_kinds
from layerscope.records.lookup import Column
from layerscope.records.tables import Table


@dataclass(frozen=True, kw_only=True, eq=False)
class DecodeWork:
    """The profiled decode steps of one batch size. Arrays have a row for each, and a column per layer."""

    layers: list[LayerSummary]
    contexts: Column
    is_warm: Column
    """A warm-up step does the usual work, but does not take the usual time."""
    time_ns: Floats
    macs: Floats
    bytes: Floats
    uses_cache: bool

    @classmethod
    def of(
        cls,
        executions: Table,
        profiled: Table,
        contexts: Column,
        is_warm: Column,
        layers: list[LayerSummary],
        uses_cache: bool,
    ) -> "DecodeWork":
        executions = executions[np.isin(executions["inference"], profiled["number"])]
        time_ns, macs, bytes = (
            sum_by_run(executions, np.nan_to_num(executions[name]), len(layers), profiled)
            for name in ("self_time", "macs", "bytes")
        )
        return cls(
            layers=layers,
            contexts=contexts,
            is_warm=is_warm,
            time_ns=time_ns,
            macs=macs,
            bytes=bytes,
            uses_cache=uses_cache,
        )

    def total_at(self, work: Floats, context: float) -> int | None:
        """The few steps that were profiled give the work for any other context.

        It is linear in the context with a cache, and quadratic without one.
        """
        degree = min(1 if self.uses_cache else 2, len(np.unique(self.contexts)) - 1)
        total = round(float(np.polyfit(self.contexts - context, work.sum(axis=1), degree)[-1]))
        return total if total > 0 else None

    def attention_share(self, least: int, most: int) -> float | None:
        """In the steps whose context is in that range."""
        times = self.time_ns[self.is_warm & (self.contexts >= least) & (self.contexts <= most)]
        times = times[times.sum(axis=1) > 0]
        if not len(times) or not self.is_attention.any():
            return None
        return float(np.median(times[:, self.is_attention].sum(axis=1) / times.sum(axis=1)))

    @cached_property
    def is_attention(self) -> Column:
        """The layers that read or extend the cache. The projections around them are not counted."""
        kinds, ran = np.array(layer_kinds(self.layers, ())), self.time_ns.any(axis=0)
        modules = np.array([layer.module or "" for layer in self.layers])
        is_product, is_fused = (kinds == "matmul") & ran, bool(np.any((kinds == "attention") & ran))
        core = (kinds == ("attention" if is_fused else "softmax")) & ran
        found: Column = core | (np.isin(modules, modules[core]) & (modules != ""))
        if is_fused:
            found &= ~is_product
        elif not np.any(found & is_product):
            # Attention that is spelled out has a matrix product on each side of its softmax.
            products = np.flatnonzero(is_product)
            after = np.searchsorted(products, np.flatnonzero(core))
            after = after[(after > 0) & (after < len(products))]
            found[products[after]] = found[products[after - 1]] = True
        if self.uses_cache:
            found |= self.bytes[self.contexts.argmax()] > self.bytes[self.contexts.argmin()]
        return found
