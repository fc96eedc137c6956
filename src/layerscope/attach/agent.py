"""One process's share in a profile: its hooks and, once it has something to record, its part of the file."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from types import ModuleType
from typing import TYPE_CHECKING

from layerscope.attach import exits
from layerscope.attach.control_folder import ControlFolder, Settings, State
from layerscope.attach.import_hooks import ImportHook
from layerscope.attach.opaque_engines import OPAQUE_ENGINES, announce
from layerscope.attach.stacks.sampling import StackSampling
from layerscope.platforms.processes import at_fork
from layerscope.recorder import counters, switch
from layerscope.service.threads import start_thread
from layerscope.unmocked import unmocked

if TYPE_CHECKING:
    from layerscope.attach.process_capture import ProcessCapture
    from layerscope.engine.watched_process import WatchedProcess
    from layerscope.records.network import Network
    from layerscope.runtime.registry import BackendRegistry
    from layerscope.service.network_log import NetworkLog

_POOL_MODULE = "multiprocessing.pool"
_FREEZEGUN = "freezegun"
_LONGEST_CLOSE_SECONDS = 10.0

_current: "Agent | None" = None


def current_agent() -> "Agent | None":
    if _current and _current.has_ended():
        _current.close()
    return _current


def join_profile(folder: str) -> None:
    """Take part in the profile of the process that started this one."""
    control = ControlFolder(folder)
    if control.state() != "ended":
        Agent(control.join(), control, leads=False).attach()


class Agent:
    """One process's part in a profile.

    The process that `leads` starts the file, and the others follow its pauses and its end through `control`.
    """

    def __init__(
        self,
        settings: Settings,
        control: ControlFolder | None,
        *,
        leads: bool,
        registry: "BackendRegistry | None" = None,
    ) -> None:
        self.settings, self.control, self.leads = settings, control, leads
        self.paused = self.closed = self._forked = self._starting = False
        self.part: ProcessCapture | None = None
        self._registry = registry
        self._watched: WatchedProcess | None = None
        self._lock = threading.RLock()
        self._hook = ImportHook(
            [*settings.engine_modules, *OPAQUE_ENGINES, _POOL_MODULE, _FREEZEGUN], self._imported
        )
        self._undo: list[Callable[[], object]] = [self._hook.remove, partial(atexit.unregister, self.close)]

    def attach(self) -> None:
        """Raises LayerscopeError if this process leads and cannot start."""
        global _current
        self._sleep()
        if self.leads:
            try:
                self._start()
            except BaseException:
                self._stacks.stop()
                switch.end()
                raise
        _current = self
        atexit.register(self.close)
        self._undo += exits.call_before_signalling_self(self._close_before_signal)
        self._hook.install()

    def wake(self) -> None:
        """Start this process's part of the capture, unless that is done."""
        with self._lock:
            if self.part or self.closed or self._starting:
                return
            with _harmless():
                if not self.has_ended():
                    self._start()
            if not self.part:
                self.close()

    def has_ended(self) -> bool:
        return not self.leads and (self.control is None or self.control.state() == "ended")

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            if self.closed or paused == self.paused:
                return
            self.paused = paused
            switch.set_recording(not paused)
            self._stacks.set_paused(paused)
            if self._watched:
                self._watched.set_paused(paused)
            if self.part:
                self.part.set_paused(paused)

    def flush(self) -> None:
        """Write everything so far, the layers that are still being read too."""
        if self._watched:
            self._watched.flush()
        if self.part:
            self._stacks.hurry()
            self.part.flush()

    def close(self) -> None:
        global _current
        with self._lock:
            closing, self.closed = not self.closed, True
        if not closing:
            # Another thread is closing the agent, and the process must not exit before that is done.
            self._finished.wait(_LONGEST_CLOSE_SECONDS)
            return
        switch.set_recording(False)
        self._stacks.stop()
        try:
            if not self.part and not self.has_ended():
                with _harmless():
                    self._stacks.write_alone(self.settings.path)
            steps = [*self._undo, *([self._watched.close] if self._watched else [])]
            # The leader's end is the file's last block, so that a file cut anywhere reads as incomplete.
            steps += [self.control.end] if self.control and self.leads else []
            steps += [self.part.close] if self.part else []
            with ExitStack() as stack:  # Ctrl-C in one step, such as a slow replay, must not skip the rest.
                for step in reversed(steps):
                    stack.callback(_harmless()(step))
        finally:
            switch.end()
            if self.control and not self.leads:
                with _harmless():
                    self.control.leave()
            _current = None
            self._finished.set()
            self._new_states.put("ended")

    def restart_in_child(self) -> None:
        """The parent's Runtime has let go of its file by itself. The hooks stay."""
        global _current
        self._lock, self.part, self.leads = threading.RLock(), None, False
        self._sleep()
        if self.closed:
            switch.end()
            _current = None
            self._finished.set()
            return
        if self.control:
            self.control.inherit()
        if not self._forked:
            exits.call_before_os_exit(self.close)
        self._forked, self._starting, self.paused = True, False, False
        if self._watched:
            self._watched.restart_in_child()

    def _close_before_signal(self) -> None:
        """On another thread, since a signal handler may have interrupted code that holds one of our locks."""
        with _harmless():
            start_thread(self.close).wait(_LONGEST_CLOSE_SECONDS)

    def _sleep(self) -> None:
        self._finished = threading.Event()
        self._new_states: SimpleQueue[State] = SimpleQueue()
        self._baseline = counters.readings()
        switch.begin()
        switch.sleep(self.wake)
        self._stacks = StackSampling(0 if self.closed else self.settings.stack_rate)

    def _start(self) -> None:
        self._starting = True
        paused = not self.leads and self.control is not None and self.control.state() == "paused"
        # Start recording now. Other threads' rows are buffered while the rest of layerscope is imported.
        switch.set_recording(not paused)
        from layerscope.attach.process_capture import ProcessCapture

        self.part = ProcessCapture(
            self.settings, self._backends(), self._baseline, first=self.leads, forked=self._forked
        )
        self.part.runtime.service.add_source(self._stacks.source())
        self.set_paused(paused)
        if self.control and not self.leads:
            self.control.begin_writing()
            self._known_state: State = "paused" if paused else "recording"
            self.part.runtime.service.add_source(partial(self._check_state, self.control))
            start_thread(self._follow)

    def _check_state(self, control: ControlFolder) -> tuple[()]:
        """Poll the profile's state on the drain thread.

        Another thread applies a change, since pausing and closing wait for this one.
        """
        if (state := control.state()) != self._known_state:
            self._known_state = state
            self._new_states.put(state)
        return ()

    def _follow(self) -> None:
        while (state := self._new_states.get()) != "ended":
            self.set_paused(state == "paused")
        self.close()

    def _backends(self) -> "BackendRegistry":
        from layerscope.runtime.registry import BackendRegistry

        if self._registry is None:
            self._registry = BackendRegistry.installed()
        return self._registry

    def _imported(self, name: str, module: ModuleType) -> None:
        if name == _POOL_MODULE:
            self._undo.append(exits.end_idle_pools_gently(module))
            return
        with _harmless():
            if name == _FREEZEGUN:  # It replaces the clock in every module that it is not told to skip.
                module.configure(extend_ignore_list=["layerscope"])
                return
            if name not in self.settings.engine_modules:
                self._undo += announce(name, module, self._note)
                return
            from layerscope.engine.backend import engines_among

            watcher = self._watch().watcher
            for backend in engines_among(self._backends()):
                if name in backend.engine_modules:
                    with watcher.guard:
                        backend.watch(module, watcher)

    def _watch(self) -> "WatchedProcess":
        from layerscope.engine.schedule import LayerSchedule
        from layerscope.engine.watched_process import WatchedProcess

        with self._lock:
            if not self._watched:
                schedule = LayerSchedule(**self.settings.schedule)
                self._watched = WatchedProcess(
                    add_network=self._add_network,
                    adopt=self._adopt,
                    schedule=schedule,
                    note=self._note,
                    replay_folder=self.control.replay_folder if self.control else None,
                )
                self._watched.set_paused(self.paused)
            return self._watched

    def _add_network(self, network: "Network") -> "NetworkLog":
        from layerscope.service.network_log import NetworkLog

        self.wake()
        return (
            self.part.runtime.service.add_network(network)
            if self.part
            else NetworkLog(network, lambda _: None)
        )

    def _adopt(self, network_log: "NetworkLog") -> None:
        self.wake()
        if self.part:
            self.part.runtime.service.adopt(network_log)

    def _note(self, text: str) -> None:
        self.wake()
        if self.part:
            self.part.note(text)


@contextmanager
def _harmless() -> Iterator[None]:
    """Log and suppress our own errors, so that they never reach the program."""
    try:
        with unmocked():
            yield
    except Exception as error:
        import logging

        logging.getLogger(__name__).warning("layerscope could not record process %d: %r", os.getpid(), error)


def _after_fork() -> None:
    if _current:
        with _harmless():
            _current.restart_in_child()


at_fork(after_in_child=_after_fork)
