"""Which colour stands for what. These are names of CSS variables: theme.css has the values."""

from layerscope.analysis.grouping import group_layers
from layerscope.analysis.network_summary import NetworkSummary

OPERATOR_COLOURS = tuple(f"--op-{rank}" for rank in range(1, 7))
OTHER = "--op-other"
HEAT_STEPS = 7


def layer_colours(network: NetworkSummary) -> list[str]:
    """The costliest operators have a colour each, the same in every view."""
    colours = [OTHER] * len(network.layers)
    for colour, group in zip(OPERATOR_COLOURS, group_layers(network, "op"), strict=False):
        for index in group.layers if group.share else ():
            colours[index] = colour
    return colours


def heat_step(time: float, slowest: float) -> int:
    return min(int(max(time, 0.0) / slowest * HEAT_STEPS), HEAT_STEPS - 1) if slowest > 0 else 0


def paint(colour: str) -> dict[str, str]:
    """Stands for a colour in a chart. The script puts in the current theme's value."""
    return {"paint": colour}
