"""The modules on which the machine's limits are measured."""

from typing import Any

import torch

from layerscope.engine import Probe


class ProbeModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._probe, dtype = probe, getattr(torch, probe.dtype)
        self._weights = torch.from_numpy(probe.weights()).to(dtype)
        self.example = torch.ones(probe.input_shape, dtype=dtype)
        if probe.side:  # In this layout, oneDNN does not reorder the data for each call.
            self._weights = self._weights.contiguous(memory_format=torch.channels_last)
            self.example = self.example.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Any) -> Any:
        calls = torch.nn.functional
        for _ in range(self._probe.depth):
            x = (
                calls.conv2d(x, self._weights, padding=1)
                if self._probe.side
                else calls.linear(x, self._weights)
            )
        return x
