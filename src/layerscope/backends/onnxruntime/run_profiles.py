"""Where the engine writes the profiles of single runs."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from layerscope.engine import Watcher
from layerscope.formats.scratch import scratch_folder


class RunProfiles:
    """A process has one folder. Making one just before each run would leave the run's first layers cold."""

    def __init__(self, watcher: Watcher) -> None:
        self._parent, self._numbers = watcher.temporary_folder, itertools.count()
        self._folder: Path | None = None
        self._removal = ExitStack()
        watcher.at_close(self._removal.close)
        watcher.after_fork(self._forget_folder)

    def new_prefix(self) -> Path:
        """The engine adds an underscore, the time and `.json`."""
        folder = self._folder = self._folder or self._new_folder()
        return folder / str(next(self._numbers))

    @contextmanager
    def take(self, prefix: Path) -> Iterator[Path | None]:
        """Yield a run's file, if there is one, and then remove it."""
        path = next(prefix.parent.glob(f"{prefix.name}_*"), None)
        if not path and prefix.parent == self._folder:
            self._forget_folder()  # Something has cleaned TMPDIR, or the program has changed its user.
        try:
            yield path
        finally:
            if path:
                path.unlink(missing_ok=True)

    def discard(self, prefix: Path) -> None:
        for path in prefix.parent.glob(f"{prefix.name}_*"):
            path.unlink()

    def _new_folder(self) -> Path:
        # The program may have pointed TMPDIR at a folder of its own, which it expects to find empty.
        try:
            return self._removal.enter_context(scratch_folder(self._parent))
        except OSError:
            return self._removal.enter_context(scratch_folder())

    def _forget_folder(self) -> None:
        self._folder = None
