"""What both samplers hand over."""

from typing import NamedTuple


class Batch(NamedTuple):
    """What was sampled since the last batch. Ids start at 1, and each is defined once, before it is used."""

    functions: list[tuple[int, str, str, int]]
    """The id, qualified name, file and first line of each new function."""
    stacks: list[tuple[int, int, int]]
    """The id of each new stack, of its caller's stack (0 for none), and of its innermost function."""
    rows: bytes
    """Rows of STACK_SAMPLES, whose `track` is the thread's native id."""
    lost: int
