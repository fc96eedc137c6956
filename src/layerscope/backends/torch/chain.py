"""The chain of tiny operators on which the profiler is calibrated."""

from typing import Any

import torch

_EVENTS_PER_STEP = 2
"""aten::relu calls aten::clamp_min."""


class Chain(torch.nn.Module):  # type: ignore[misc]
    """The calibration model.

    It includes module calls, which cost more than a tiny operator and which the profiler does not see.

    The chain makes as many module calls per event as the real model. Each module is a separate object,
    because one that is called repeatedly stays in the CPU cache and costs far less.
    """

    def __init__(self, length: int, module_calls_per_event: float) -> None:
        super().__init__()
        calls = round(length * _EVENTS_PER_STEP * module_calls_per_event)
        self.function_calls = max(length - calls, 0)
        kinds = (torch.nn.ReLU if call < length else torch.nn.Identity for call in range(calls))
        self.modules_called = torch.nn.Sequential(*(kind() for kind in kinds))

    def forward(self, x: Any) -> Any:
        for _ in range(self.function_calls):
            x = torch.relu(x)
        return self.modules_called(x)
