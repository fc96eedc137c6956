"""Loads networks on backends, and passes what they record to the sinks."""

import dataclasses
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from layerscope.errors import ModelError, OutputError, UsageError
from layerscope.formats.output import PathLike
from layerscope.runtime.backend import Backend, LoadOptions
from layerscope.runtime.backend_model import BackendModel, PlugInExecutable
from layerscope.runtime.engine.model_files import check_model_file
from layerscope.runtime.engine.watching import unwatched
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.service.service import ProfilingOptions, ProfilingService
from layerscope.runtime.service.sinks import CaptureFile, Sink
from layerscope.runtime.service.states import State
from layerscope.runtime.wire.connect import ConnectLike, Connector, as_connect

_open_runtimes: "weakref.WeakSet[Runtime]" = weakref.WeakSet()


class Runtime:
    """What is behind `layerscope.Runtime`, which describes the arguments."""

    def __init__(
        self,
        capture: PathLike | None = None,
        *,
        registry: BackendRegistry | None = None,
        sinks: Sequence[Sink] = (),
        connect: ConnectLike = None,
        join: bool = False,
        **profiling: Any,
    ) -> None:
        """`sinks` get all that the capture does. `profiling` are fields of ProfilingOptions."""
        options = ProfilingOptions(**profiling)
        self.registry = BackendRegistry.installed() if registry is None else registry
        self._pid = os.getpid()
        self._networks: list[LoadedNetwork] = []
        connector = Connector(wanted) if (wanted := as_connect(connect)) else None
        self._file = None if capture is None else CaptureFile(Path(capture), join=join)
        self.service = ProfilingService(self.registry, [*filter(None, [self._file]), *sinks], options)
        self.service.emit(describe_machine())
        _open_runtimes.add(self)
        try:
            if connector:
                connector.start(self.service)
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
        if threads is not None and threads < 1:
            raise UsageError(f"Cannot run on {threads} threads. Give 1 or more.")
        if isinstance(model, str | os.PathLike):
            model = Path(model)
        backend = self._engine_called(engine) if engine else self._backend_for(model)
        settings = {key: str(value) for key, value in (options or {}).items()}
        with unwatched:
            executable = backend.load(model, LoadOptions(threads=threads, options=settings))
        if isinstance(executable, BackendModel):
            executable = PlugInExecutable(executable, backend.id, threads)
        network = LoadedNetwork(executable, self.service.add_network(executable.network), self.service)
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
        """A forked child lets go of its parent's, without writing anything or taking a lock."""
        for runtime in list(_open_runtimes):
            if runtime._pid != os.getpid() and not runtime.service.closed:
                runtime.service.abandon()
                if runtime._file:
                    runtime._file.abandon()

    def _engine_called(self, name: str) -> Backend:
        for backend in self.registry:
            if backend.id.casefold() == name.casefold():
                return backend
        engines = (each.id for each in self.registry if type(each).load is not Backend.load)
        raise UsageError(f"There is no engine '{name}'. Choose from: {', '.join(engines)}.")

    def _backend_for(self, model: Any) -> Backend:
        for backend in self.registry:
            if backend.accepts(model):
                return backend
        if not isinstance(model, Path):
            raise ModelError(f"No engine runs a {type(model).__name__}. Give a model file or a torch module.")
        check_model_file(model)
        raise ModelError(
            f"{model} does not look like a model. If it is one, name its engine with --engine. "
            "If it is a capture or a profile, open it with: layerscope report"
        )


os.register_at_fork(after_in_child=Runtime._abandon_inherited)
