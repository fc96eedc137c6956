"""Finds the nodes that each instruction runs.

A debug handle names one of the user's operators. Where that has become many nodes, as attention does, they
all share the handle, although they may be spread over many instructions.
"""

from collections import defaultdict
from collections.abc import Sequence

from layerscope.formats.models.executorch.method import Method
from layerscope.formats.profiles.etdump.events import DELEGATE_CALL, Step
from layerscope.graph import Node


def assign_nodes(method: Method, steps: Sequence[Step]) -> defaultdict[int, list[Node]]:
    """By instruction. A kernel call has one node, or none if the graph lacks its operator."""
    graph, instruction_of = method.graph, dict[Node, int]()
    delegate_calls: dict[Node, list[int]] = defaultdict(list)
    for number, name, in_delegate in dict.fromkeys(steps):
        listed = () if in_delegate else method.nodes_of.get(number, ())
        if name == DELEGATE_CALL:
            for node in listed:
                delegate_calls[node].append(number)
        elif found := next((each for each in listed if each.op == name and each not in instruction_of), None):
            instruction_of[found] = number
    # Any other node is in the first delegate call that lists it and comes after its inputs are made.
    ready_at: dict[Node, int] = {}
    for node in graph.nodes:
        earliest = max((ready_at.get(each, 0) for each in graph.before(node)), default=0)
        if node not in instruction_of and (calls := delegate_calls[node]) and not graph.is_constant(node):
            instruction_of[node] = next((each for each in calls if each >= earliest), calls[-1])
        ready_at[node] = instruction_of.get(node, earliest)
    assigned = defaultdict(list)
    for node in filter(instruction_of.__contains__, graph.nodes):
        assigned[instruction_of[node]].append(node)
    return assigned
