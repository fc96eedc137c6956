"""One conversation with a host, as the app."""

import logging
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from os import getpid
from pathlib import Path

from layerscope.armnn.client.channels import Channel
from layerscope.armnn.client.translator import Translator
from layerscope.armnn.stream.metadata import metadata_packet
from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic
from layerscope.protocol import Encoder, ProtocolError, packets
from layerscope.protocol.stream import FrameDecoder
from layerscope.records.definitions import Loss
from layerscope.service.messages import DirectoryChanged, Message
from layerscope.service.service import ProfilingService
from layerscope.service.states import State
from layerscope.service.threads import pause

_LONGEST_COMMAND = 1 << 18
_GREETING_SECONDS = 1.0
_GOODBYE_SECONDS = 0.5
_COMMANDS_PER_SECOND = 50

log = logging.getLogger(__name__)


class Connection:
    """One connection to a host.

    The service calls `write` on one background thread, and `converse` runs on another.
    """

    def __init__(
        self, service: ProfilingService, channel: Channel, translator: Translator, patience: float
    ) -> None:
        """When closing, wait up to `patience` seconds for a slow host, then drop the unsent data."""
        self.acknowledged = False
        self.instructed = threading.Event()
        """Set once the host has sent its counter selection, which is the last step of its set-up."""
        self.nonsense: ProtocolError | None = None
        self._service, self._channel, self._translator = service, channel, translator
        self._patience, self._waited_while_attached = patience, 0.0
        self._sending = threading.RLock()
        self._listening = self._warned = self._timeline = False
        self._heard_all = threading.Event()
        self._directory = b""
        self._announced = 0
        self._greeted_at = self._next_command_at = 0.0
        with self._sending:
            self._link = service.attach(self)
            self._move_to(State.NOT_CONNECTED)
            self._move_to(State.WAITING_FOR_ACK)

    def __repr__(self) -> str:
        return "<the connection to the profiling host>"

    def write(self, messages: Sequence[Message]) -> None:
        if any(isinstance(each, DirectoryChanged) for each in messages):
            self._send_directory(if_changed=True)
        if any(isinstance(each, Loss) for each in messages):
            self._warn_of_loss()
        for data in () if self._channel.broken else self._translator.translate(messages):
            self._send(data)
            if self._channel.broken:
                break

    def close(self) -> None:
        try:
            if self._timeline and not self._channel.broken:
                for data in self._translator.finish():
                    self._send(data)
            self._translator.counters.finish()
        finally:
            with self._sending:
                self._channel.stop_sending()
            if self._listening:
                self._heard_all.wait(_GOODBYE_SECONDS)
            self._channel.close()

    def abandon(self) -> None:
        self._channel.abandon()

    def greet(self) -> None:
        self._announced = max(self._announced, len(self._translator.directory(self._service.directory)))
        self._greeted_at = monotonic()
        self._send(metadata_packet(getpid(), _program_name(), self._announced))

    def acknowledge(self, *, timeline: bool) -> None:
        with self._sending:
            self.acknowledged = True
            self._move_to(State.ACTIVE)
            self._send_directory()
            self._set_timeline(timeline)

    def converse(self) -> None:
        """Handle the host's commands until either end disconnects."""
        decoder, self._listening = FrameDecoder(max_packet_bytes=_LONGEST_COMMAND), True
        try:
            while not self._service.closed:
                if not self.acknowledged and monotonic() - self._greeted_at >= _GREETING_SECONDS:
                    self.greet()
                if self._translator.has_new_gauges:
                    self._send_directory(if_changed=True)
                data = self._channel.receive()
                if data is None or (self._channel.broken and not data):
                    break
                for frame in decoder.frames(data):
                    self._pace()
                    try:
                        self._obey(decoder.decode(frame))
                    except ProtocolError as error:
                        log.debug("A command was ignored: %s", error)
                if data:
                    self._pace()
        except ProtocolError as error:
            self.nonsense = error
        finally:
            self._channel.broken = True
            self._heard_all.set()
            self._move_to(State.NOT_CONNECTED)
            self._link.detach()
            self._link.ended.wait()

    def _pace(self) -> None:
        """Limit the rate of commands, so that a flood cannot slow the program. Allows a one-second burst."""
        now = monotonic()
        self._next_command_at = max(self._next_command_at, now - 1) + 1 / _COMMANDS_PER_SECOND
        if self._next_command_at > now and not self._channel.broken:
            pause(self._next_command_at - now)

    def _obey(self, command: packets.Packet) -> None:
        with self._sending:
            if self._channel.broken or not self._link.attached:
                return
            match command:
                case packets.Acknowledgement() if not self.acknowledged:
                    self.acknowledge(timeline=self._service.options.timeline)
                case _ if not self.acknowledged:
                    pass
                case packets.RequestDirectory():
                    self._send_directory()
                    self._send(Encoder().encode(packets.TimelineDirectory()))
                case packets.ActivateTimeline() | packets.DeactivateTimeline():
                    self._set_timeline(isinstance(command, packets.ActivateTimeline))
                case packets.PeriodicSelection(period_us, uids):
                    chosen = self._link.select(period_us or 0, filter(self._translator.counters.offers, uids))
                    self._send(Encoder().encode(packets.PeriodicSelection(*chosen)))
                    self.instructed.set()

    def _set_timeline(self, enabled: bool) -> None:
        self._timeline = enabled
        self._link.set_timeline(enabled)

    def _send_directory(self, *, if_changed: bool = False) -> None:
        with self._sending:
            if not self.acknowledged:
                return
            directory = self._translator.directory(self._service.directory)
            if len(directory) > max(self._announced, packets.ARMNN_PACKET_BYTES):
                self.greet()
            if not if_changed or directory != self._directory:
                self._directory = directory
                self._send(directory)

    def _send(self, data: bytes) -> None:
        with self._sending:
            self._channel.send(data, self._gives_up)

    def _gives_up(self) -> bool:
        channel = self._channel
        if self._link.attached:
            self._waited_while_attached = channel.waited_seconds
            return False
        if (
            max(channel.stalled_seconds, channel.waited_seconds - self._waited_while_attached)
            < self._patience
        ):
            return False
        self._warn_of_loss()
        return True

    def _warn_of_loss(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning("The profiling host reads too slowly, so it misses part of the profile.")

    def _move_to(self, state: State) -> None:
        # Turning profiling off resets the state, and may happen at any moment.
        if self._link.attached:
            with suppress(UsageError):
                self._service.move_to(state)


def _program_name() -> str:
    """Return the script's name. The process name is only that of the Python interpreter."""
    script = Path(next(iter(sys.argv), ""))
    name = script.parent.name if script.name == "__main__.py" else script.stem
    return name if name and not name.startswith("-") else Path(sys.executable).name
