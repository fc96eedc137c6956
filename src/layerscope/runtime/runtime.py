"""Loads networks on backends, and passes what they record to the sinks."""

import dataclasses
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from layerscope.errors import OutputError, UsageError
from layerscope.formats.output import PathLike
from layerscope.platforms.processes import at_fork
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.loading import load_executable
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry
from layerscope.service.service import ProfilingOptions, ProfilingService
from layerscope.service.sinks import CaptureFile, Sink
from layerscope.service.states import State

_open_runtimes: "weakref.WeakSet[Runtime]" = weakref.WeakSet()


class Runtime:
    """The implementation of `layerscope.Runtime`, which documents the arguments."""

    def __init__(
        self,
        capture: PathLike | None = None,
        *,
        registry: BackendRegistry | None = None,
        sinks: Sequence[Sink] = (),
        connector: Callable[[ProfilingService], None] | None = None,
        join: bool = False,
        **profiling: Any,
    ) -> None:
        """`sinks` get everything that the capture gets, and `connector` connects the service to a host.

        `profiling` holds fields of ProfilingOptions.
        """
        options = ProfilingOptions(**profiling)
        self.registry = BackendRegistry.installed() if registry is None else registry
        self._pid = os.getpid()
        self._networks: list[LoadedNetwork] = []
        self._file = None if capture is None else CaptureFile(Path(capture), join=join)
        self.service = ProfilingService(self.registry, [*filter(None, [self._file]), *sinks], options)
        self.service.emit(describe_machine())
        _open_runtimes.add(self)
        try:
            if connector:
                connector(self.service)
        except BaseException:
            self.close()
            raise

    @property
    def write_error(self) -> OutputError | None:
        return self._file.error if self._file else None

    @property
    def state(self) -> State:
        return self.service.state

    def configure(self, **changes: Any) -> None:
        self.service.configure(dataclasses.replace(self.service.options, **changes))

    def load(
        self,
        model: Any,
        *,
        engine: str | None = None,
        threads: int | None = None,
        options: Mapping[str, str] | None = None,
    ) -> LoadedNetwork:
        if self.service.closed:
            raise UsageError("This Runtime is closed, or belongs to a parent process. Start a new one.")
        executable = load_executable(self.registry, model, engine=engine, threads=threads, options=options)
        service = self.service
        network = LoadedNetwork(executable, service.add_network(executable.network), lambda: service.timeline)
        self._networks = [*(each for each in self._networks if each.loaded), network]
        return network

    def close(self) -> None:
        if self.service.closed:
            return
        with ExitStack() as stack:
            stack.callback(self.service.close)
            for network in reversed(self._networks):
                stack.callback(network.unload)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @staticmethod
    def _abandon_inherited() -> None:
        """In a forked child, abandon the parent's runtimes without writing anything or taking a lock."""
        for runtime in list(_open_runtimes):
            if runtime._pid != os.getpid() and not runtime.service.closed:
                runtime.service.abandon()
                if runtime._file:
                    runtime._file.abandon()


at_fork(after_in_child=Runtime._abandon_inherited)
