"""Marks layerscope's own use of an engine, so that the hooks of `record` ignore it."""

import threading


class _Unwatched(threading.local):
    """Use it as `with unwatched:`. Hooks pass calls straight through while `depth` is above 0."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


unwatched = _Unwatched()
