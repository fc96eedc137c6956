"""What each span of the timeline is called, and how it is painted. Spans refer to these by position."""

from collections.abc import Callable
from functools import cache

import numpy as np

from layerscope.analysis.runs import Runs
from layerscope.analysis.summary import Summary
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import Column
from layerscope.records.tables import Table
from layerscope.reports.html.layer_details import distinct_labels
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import layer_colours

_RUN_KINDS = (
    ("Unprofiled run", "--run"),
    ("Profiled run", "--run-profiled"),
    ("Warm-up run", "--run-warm"),
    ("Run slowed by layerscope", "--run-warm"),
)
_WARM_UP, _DISTURBED = 2, 3


class SpanNames:
    def __init__(
        self, capture: CaptureData, summary: Summary, runs: list[Runs], with_views: set[int]
    ) -> None:
        self._with_views = with_views
        self.entries: list[Json] = []
        self._labels, self._networks, self._runs = capture.labels, summary.networks, runs
        self._layer_labels = cache(lambda network: distinct_labels(summary.networks[network]))
        self._colours = cache(lambda network: layer_colours(summary.networks[network]))

    def scopes(self, scopes: Table) -> Column:
        def describe(label: int) -> Json:
            return {"text": self._labels[label].text, "kind": "Scope", "colour": "--scope"}

        return self._add(describe, scopes["label"])

    def runs(self, inferences: Table) -> Column:
        def describe(network: int, kind: int) -> Json:
            text, colour = _RUN_KINDS[kind]
            return {
                "text": f"{self._networks[network].label} · {text.lower()}",
                "kind": "Inference",
                "colour": colour,
            } | self._link(network=network)

        kinds = inferences["profiled"].astype(np.int64)
        for network, runs in enumerate(self._runs):
            for kind, table in ((_WARM_UP, runs.every[runs.is_warmup]), (_DISTURBED, runs.disturbed)):
                if len(table):
                    kinds[
                        np.isin(inferences["number"], table["number"]) & (inferences["network"] == network)
                    ] = kind
        return self._add(describe, inferences["network"], kinds)

    def modules(self, bands: Table, names: list[str], which: Column) -> Column:
        def describe(network: int, module: int) -> Json:
            laid_out = self._networks[network].laid_out
            entry = {"text": names[module], "kind": "Module", "colour": "--band", "laidOut": laid_out}
            return entry | self._link(network=network)

        return self._add(describe, bands["network"], which)

    def layers(self, executions: Table) -> Column:
        return self._add(self._layer, executions["network"], executions["layer"])

    def kernels(self, kernels: Table) -> Column:
        def describe(network: int, layer: int, label: int) -> Json:
            entry = self._layer(network, layer)
            return entry | {"text": self._labels[label].text, "kind": f"Kernel of {entry['text']}"}

        return self._add(describe, kernels["network"], kernels["layer"], kernels["label"])

    def _layer(self, network: int, index: int) -> Json:
        layer = self._networks[network].layers[index]
        return {
            "text": self._layer_labels(network)[index],
            "kind": layer.op or "Layer",
            "colour": self._colours(network)[index],
            "isLayer": True,
            "laidOut": self._networks[network].laid_out,
        } | self._link(network=network, layer=index)

    def _link(self, **target: int) -> Json:
        """What a click on the span chooses: nothing, if the page has no views of its network."""
        return target if target["network"] in self._with_views else {}

    def _add(self, describe: Callable[..., Json], *keys: Column) -> Column:
        distinct, which = np.unique(np.column_stack(keys), axis=0, return_inverse=True)
        offset = len(self.entries)
        self.entries += [describe(*key) for key in distinct.tolist()]
        return which.reshape(-1) + offset
