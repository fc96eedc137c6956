"""A tree network that uses nearly all of Python's recursion limit."""

import torch


class Chain(torch.nn.Module):
    def forward(self, value, depth):
        return self(value + 1, depth - 1) if depth else value


chain = Chain()
for _ in range(3):
    print(chain(torch.zeros(1), 320))
