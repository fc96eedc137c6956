"""How spans nest, worked out from their times alone and with no loop over them."""

from collections.abc import Iterator

import numpy as np

from layerscope.records.lookup import Column, group_rows

NO_PARENT = -1

_CHUNK_ROWS = 1 << 16


def parents(start: Column, duration: Column, track: Column) -> Column:
    """For each span, the index of the innermost span of its track that holds it whole, or NO_PARENT."""
    result = np.full(len(start), NO_PARENT, np.int64)
    for rows in _by_track(start, duration, track):
        parent = _sorted_parents(start[rows] + duration[rows])
        result[rows[parent >= 0]] = rows[parent[parent >= 0]]
    return result


def self_times(start: Column, duration: Column, track: Column) -> Column:
    """Each span's duration, less the time covered by the spans directly inside it."""
    result = duration.astype(np.int64)
    for rows in _by_track(start, duration, track):
        end = start[rows]
        end += duration[rows]
        parent = _sorted_parents(end)
        latest_child = np.full(len(rows), NO_PARENT, np.int32)
        for first in range(0, len(rows), _CHUNK_ROWS):
            children = first + np.flatnonzero(parent[first : first + _CHUNK_ROWS] >= 0)
            if not len(children):
                continue
            children = children[np.argsort(parent[children], kind="stable")]
            holder = parent[children]
            eldest = np.flatnonzero(np.diff(holder, prepend=NO_PARENT))
            previous = np.roll(children, 1)
            previous[eldest] = latest_child[holder[eldest]]
            latest_child[holder[eldest]] = children[np.append(eldest[1:], len(children)) - 1]
            # Siblings can overlap, as when a generator is suspended inside a scope: count that time once.
            begin = start[rows[children]]
            np.maximum(begin, end[previous], out=begin, where=previous >= 0)
            result[rows[holder[eldest]]] -= np.add.reduceat(end[children] - begin, eldest)
    return result


def covered_time(start: Column, duration: Column) -> int:
    """The length of the union of the spans."""
    order = np.argsort(start, kind="stable")
    begin = start[order]
    reach = np.maximum.accumulate(begin + duration[order])
    np.maximum(begin[1:], reach[:-1], out=begin[1:])
    return int((reach - begin).sum())


def _by_track(start: Column, duration: Column, track: Column) -> Iterator[Column]:
    """Each track's row numbers, in start order, outer spans first."""
    for rows in group_rows(track):
        # A track's rows come almost in order, which a stable sort is quick at and a lexsort is not.
        rows[:] = rows[np.argsort(start[rows], kind="stable")]
        tied = _have_a_twin(start[rows])
        rows[tied] = rows[tied][np.lexsort((-duration[rows[tied]], start[rows[tied]]))]
        yield rows


def _have_a_twin(ordered: Column) -> Column:
    same = ordered[1:] == ordered[:-1]
    return np.flatnonzero(np.append(same, False) | np.append(False, same))


def _sorted_parents(end: Column) -> Column:
    """The nearest earlier span that ends no sooner, found by pointer jumping."""
    parent = np.full(len(end), NO_PARENT, np.int32)
    # Only a span that contains the next span can be a parent.
    holders = np.flatnonzero(end[:-1] >= end[1:]).astype(np.int32)
    parent[holders + 1] = holders
    np.maximum.accumulate(parent, out=parent)
    parent[1:][end[1:] > np.maximum.accumulate(end)[:-1]] = NO_PARENT
    unsettled = np.flatnonzero(parent >= 0).astype(np.int32)
    while len(unsettled):
        unsettled = unsettled[end[parent[unsettled]] < end[unsettled]]
        # A jump cannot skip the true parent, or reach NO_PARENT: the outermost spans were resolved above.
        parent[unsettled] = parent[parent[unsettled]]
    return parent
