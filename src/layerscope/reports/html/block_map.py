"""The map of role by block: a row for each layer of the repeated block, and a column for each repeat."""

from collections import defaultdict
from dataclasses import dataclass

from layerscope.analysis.grouping import Group, group_layers, merge_layers
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.shortening import shortened_together
from layerscope.reports.html.palette import heat_step

_MOST_ROLES, _MOST_BLOCKS, _FEWEST_BLOCKS = 16, 128, 2
_LONGEST_NAME = 44


@dataclass(frozen=True)
class BlockCell:
    layers: list[int]
    time_us: float
    heat: int


@dataclass(frozen=True)
class RoleRow:
    short_name: str
    role: Group
    cells: list[BlockCell | None]


@dataclass(frozen=True)
class BlockMap:
    blocks: list[str]
    rows: list[RoleRow]
    slowest_us: float
    more_roles: int
    more_blocks: int


def block_map(network: NetworkSummary) -> BlockMap | None:
    repeated = [group for group in group_layers(network, "role") if group.blocks and group.share]
    roles = repeated[:_MOST_ROLES]
    cells = [_by_block(network, role) for role in roles]
    blocks = sorted({block for row in cells for block in row}, key=lambda name: [*map(int, name.split("."))])
    shown = blocks[:_MOST_BLOCKS]
    if len(shown) < _FEWEST_BLOCKS:
        return None
    slowest = max(row[block].time_us or 0.0 for row in cells for block in shown if block in row)

    def cell(group: Group | None) -> BlockCell | None:
        if not group or group.time_us is None:
            return None
        return BlockCell(group.layers, group.time_us, heat_step(group.time_us, slowest))

    names = shortened_together([role.name for role in roles], _LONGEST_NAME)
    rows = [
        RoleRow(name, role, [cell(row.get(block)) for block in shown])
        for name, role, row in zip(names, roles, cells, strict=True)
    ]
    return BlockMap(shown, rows, slowest, len(repeated) - len(roles), len(blocks) - len(shown))


def _by_block(network: NetworkSummary, role: Group) -> dict[str, Group]:
    members = defaultdict(list)
    for index in role.layers:
        if (block := network.layers[index].block) is not None:
            members[block].append(index)
    return {block: merge_layers(network, role.name, indices) for block, indices in members.items()}
