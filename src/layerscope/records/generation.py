"""What a capture holds about text generation, whichever engine did it.

A source stores what it sees of each forward pass. Requests and phases are worked out from that in
`analysis.generation.requests`. In every count here, UNKNOWN_COUNT means that the source cannot tell.
"""

from enum import IntEnum

import numpy as np

UNKNOWN_COUNT = -1
NO_STREAM = 0

_SPAN = [("start", "<i8"), ("duration", "<i8"), ("track", "<u4")]

STEPS = np.dtype(
    [
        *_SPAN,
        ("network", "<u4"),
        ("inference", "<i8"),
        ("stream", "<u8"),
        ("sequences", "<i4"),
        ("length", "<i4"),
        ("past", "<i4"),
        ("context", "<i4"),
        ("tokens", "<i4"),
        ("logits", "<i4"),
        ("cache_bytes", "<i8"),
        ("copies_cache", "?"),
        ("stated_phase", "u1"),
    ]
)
"""Forward passes of a language model. Each is also a row of INFERENCES, whose `number` is `inference`.

A pass that serves several independent requests, as in a server that batches them, has a row for each.

- `stream`: equal for the passes that extend one cache, such as a sequence id plus 1; or NO_STREAM.
- `sequences`: the rows of the batch, beams included.
- `length`: the positions of each sequence that this pass runs through the model.
- `past`: the positions of each sequence that earlier passes have seen.
- `context`: the positions of each sequence after this pass. With a cache, that is `past + length`.
- `tokens`: the new tokens in all the sequences, without padding.
- `logits`: the positions of each sequence that get logits. With 0, no token can be chosen after this pass.
- `cache_bytes`: the memory of the key-value cache after this pass.
- `copies_cache`: the pass writes a whole new cache, rather than adding to one in place.
- `stated_phase`: a StatedPhase.
"""

REQUESTS = np.dtype(
    [
        *_SPAN,
        ("network", "<u4"),
        ("stream", "<u8"),
        ("sequences", "<i4"),
        ("prompt_tokens", "<i8"),
        ("generated_tokens", "<i8"),
    ]
)
"""Optional: calls such as `generate()`, which give a request its true start and exact counts.

A row covers the steps of its `stream` that start within it. `sequences` counts those returned, without beams.
"""

ACTIVITIES = np.dtype([*_SPAN, ("stream", "<u8"), ("activity", "u1")])
"""Optional: work between forward passes. Rows may nest. A token is ready when its stream's SAMPLING ends."""

UNKNOWN_BY_DEFAULT = ("tokens", "logits", "cache_bytes", "prompt_tokens", "generated_tokens")


class StatedPhase(IntEnum):
    """For a source that knows better than the lengths can tell, as in speculative decoding."""

    NONE = 0
    PREFILL = 1
    DECODE = 2


class Activity(IntEnum):
    """These are stored in captures: only ever add to them."""

    LAYERSCOPE = 0
    """Starting, stopping and reading a profiler. It is taken out of every generation figure."""
    TOKENISING = 1
    INPUT_PREPARATION = 2
    LOGITS_PROCESSING = 3
    SAMPLING = 4
    CACHE_HANDLING = 5
    STREAMING = 6
