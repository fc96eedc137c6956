"""`layerscope.Runtime`: the stable public interface of the runtime."""

from collections.abc import Mapping
from typing import Any, Self

from layerscope.armnn.client.connect import ConnectLike, connector_for
from layerscope.errors import LayerscopeError
from layerscope.formats.output import PathLike
from layerscope.profiler.profiler import Profiler
from layerscope.runtime import runtime
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.registry import BackendRegistry
from layerscope.service.service import DEFAULT_PERIOD_MS
from layerscope.service.states import State


class Network:
    """A loaded model. Get one from `Runtime.load`."""

    def __init__(self, loaded: LoadedNetwork) -> None:
        self._loaded = loaded

    @property
    def profiler(self) -> Profiler:
        return self._loaded.profiler

    def run(self, inputs: Any) -> Any:
        """Run one inference and return the engine's outputs.

        It gives layer times while `profiler` is enabled or the Runtime's timeline is on.
        """
        return self._loaded.run(inputs)

    def unload(self) -> None:
        """Free the model. Its profiler keeps what it has."""
        self._loaded.unload()


class Runtime:
    """Loads networks, and profiles them and every backend's counters until it is closed."""

    def __init__(
        self,
        capture: PathLike | None = None,
        *,
        registry: BackendRegistry | None = None,
        connect: ConnectLike = None,
        join: bool = False,
        enabled: bool = True,
        timeline: bool = False,
        counters: bool = True,
        period_ms: float = DEFAULT_PERIOD_MS,
    ) -> None:
        """`capture` is the file to write or, with `join`, to add to.

        With `timeline`, every inference gives layer times. With `counters`, the capture gets a sample of
        every counter each `period_ms`. With `connect`, the profile also streams to gatord or
        `layerscope listen`.
        """
        self._runtime = runtime.Runtime(
            capture,
            registry=registry,
            connector=connector_for(connect),
            join=join,
            enabled=enabled,
            timeline=timeline,
            counters=counters,
            period_ms=period_ms,
        )

    @property
    def write_error(self) -> LayerscopeError | None:
        """Why the capture file stopped, if it did. It was logged as a warning."""
        return self._runtime.write_error

    @property
    def state(self) -> State:
        """That of Arm NN's profiling service."""
        return self._runtime.state

    def configure(
        self,
        *,
        enabled: bool | None = None,
        timeline: bool | None = None,
        counters: bool | None = None,
        period_ms: float | None = None,
    ) -> None:
        """Change the options that are given."""
        given = {"enabled": enabled, "timeline": timeline, "counters": counters, "period_ms": period_ms}
        self._runtime.configure(**{name: value for name, value in given.items() if value is not None})

    def load(
        self,
        model: Any,
        *,
        engine: str | None = None,
        threads: int | None = None,
        options: Mapping[str, str] | None = None,
    ) -> Network:
        """Load a model file or object, on the engine that its kind suggests unless one is named."""
        return Network(self._runtime.load(model, engine=engine, threads=threads, options=options))

    def close(self) -> None:
        """Unload every network and finish the capture."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
