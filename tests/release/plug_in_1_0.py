"""The example plug-in of release 1.0.0."""

from pathlib import Path
from time import monotonic_ns

import numpy as np

import layerscope as ls

PRODUCTS, WEIGHTS = 0, 1


class DenseBackend(ls.Backend):
    id = "dense"

    def __init__(self):
        self.products = self.weight_bytes = 0
        self.reported = {}  # By handle: each Runtime gets the whole of a delta.

    def accepts(self, model):
        return isinstance(model, Path) and model.suffix == ".npz"

    def load(self, model, options):
        if options.options:
            raise ls.LayerscopeError("The dense engine has no options. Leave out --option.")
        try:
            with np.load(model) as arrays:
                return DenseModel(self, model.name, dict(arrays))
        except (OSError, ValueError) as error:
            raise ls.LayerscopeError(f"Cannot load {model}: {error}. Save it with numpy.savez.") from error

    def declare_counters(self, profiling):
        profiling.register_category("Dense")
        profiling.register_counter("Dense", "Products", "Matrix products", id=PRODUCTS)
        profiling.register_counter("Dense", "Weights", "Held", id=WEIGHTS, kind="absolute", units="bytes")
        self.reported[profiling] = self.products

    def read_counters(self, profiling):
        before, self.reported[profiling] = self.reported[profiling], self.products
        return {PRODUCTS: self.reported[profiling] - before, WEIGHTS: self.weight_bytes}


class DenseModel(ls.BackendModel):
    def __init__(self, backend, name, weights):
        self.backend, self.name, self.weights = backend, name, weights
        self.inputs = {"x": ("float32", (1, len(next(iter(weights.values())))))}
        backend.weight_bytes += sum(each.nbytes for each in weights.values())

    def run(self, inputs, stamp=lambda: None):
        x = inputs["x"]
        for matrix in self.weights.values():
            x = np.maximum(x @ matrix, 0)
            stamp()
        self.backend.products += len(self.weights)
        return x

    def run_profiled(self, inputs):
        self.stamps = [monotonic_ns()]
        return self.run(inputs, lambda: self.stamps.append(monotonic_ns()))

    def layer_calls(self):
        for (name, matrix), start, end in zip(
            self.weights.items(), self.stamps, self.stamps[1:], strict=False
        ):
            yield ls.LayerCall(
                name=name, op="Dense", start_ns=start, duration_ns=end - start, macs=matrix.size
            )

    def close(self):
        self.backend.weight_bytes -= sum(each.nbytes for each in self.weights.values())
