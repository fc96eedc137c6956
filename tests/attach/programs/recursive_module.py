"""A tree network that uses nearly all of Python's recursion limit."""

import traceback

import torch


class Chain(torch.nn.Module):
    def forward(self, value, depth):
        if depth < 2:
            frames.append(sum(1 for _ in traceback.walk_stack(None)))
        return self(value + 1, depth - 1) if depth else value


chain, frames = Chain(), []
for _ in range(3):
    print(chain(torch.zeros(1), 235), "frames for each level:", frames[-1] - frames[-2])
