"""The small models on which an engine's own kernels show what the machine can do."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DISTINCT_WEIGHTS = 4099


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A chain of `depth` equal layers with constant weights. Its one input, `x`, has the shape of its output.

    With `side`, each layer is a padded 3x3 convolution of `rows` square images. Otherwise it multiplies a
    matrix of `rows` rows by a square one.
    """

    dtype: str
    """What it multiplies in: float32, float16, bfloat16 or int8."""
    rows: int
    channels: int
    side: int | None = None
    depth: int = 1

    @property
    def input_shape(self) -> tuple[int, ...]:
        """With the channels before an image's sides."""
        return (self.rows, self.channels, *((self.side, self.side) if self.side else ()))

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.channels, self.channels, *((3, 3) if self.side else ()))

    @property
    def macs(self) -> int:
        return self.depth * prod(self.input_shape) * prod(self.weight_shape[1:])

    def weights(self, dtype: str = "float32") -> NDArray[Any]:
        """Weights that keep the activations' magnitude, since denormal floats are slow.

        None is zero, because an engine may skip zeros.
        """
        signs = np.random.default_rng(0).choice([-1, 1], _DISTINCT_WEIGHTS)
        scale = 1 if dtype == "int8" else prod(self.weight_shape[1:]) ** -0.5
        return np.resize((signs * scale).astype(dtype), self.weight_shape)
