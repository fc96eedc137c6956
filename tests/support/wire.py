"""Both ends of Arm NN's protocol for tests. Each host binds a name of its own before any client starts."""

import json
import secrets
import socket
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from layerscope.api.readers import read_profile
from layerscope.armnn.host.listener import Listener
from layerscope.armnn.host.options import ListenOptions
from layerscope.armnn.sockets import socket_address
from layerscope.armnn.stream.reader import StreamReader
from layerscope.protocol import Decoder, Encoder, packets
from layerscope.records.capture_data import build_capture
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, make_table

from support.command import command_line
from support.needs import ROOT

STREAMS = ROOT / "tests/armnn/streams"
EXPECTED = json.loads((STREAMS / "expected.json").read_text())
PATIENCE = 60


def real_stream(name, side="app"):
    return (STREAMS / f"{name}.{side}.bin").read_bytes()


def decoded(data, order="little"):
    decoder = Decoder(order)
    found = list(decoder.feed(data))
    decoder.finish()
    return found


def encoded(values, order="little"):
    return b"".join(map(Encoder(order).encode, values))


def messages_of(values):
    return [message for each in values if isinstance(each, packets.Timeline) for message in each.messages]


def capture_of_stream(data, chunk=1 << 20):
    reader = StreamReader()
    items = [item for at in range(0, len(data), chunk) for item in reader.feed(data[at : at + chunk])]
    return build_capture("armnn-stream", items + reader.finish())


def unique_socket():
    return f"layerscope-test-{secrets.token_hex(8)}"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.005)
    return value


def chain(count, name="chain", **fields):
    layers = tuple(Layer(name=f"layer{index}", backend="Cpu") for index in range(count))
    return Network(
        name=name, layers=layers, connections=tuple((i, i + 1) for i in range(count - 1)), **fields
    )


def layer_calls(layers, starts):
    """Layer i of each run takes 10 * (i + 1) ns, and starts 1,000 * i ns into it."""
    index = np.tile(np.arange(layers), len(starts))
    return make_table(
        EXECUTIONS,
        start=np.repeat(starts, layers) + 1000 * index,
        duration=10 * (index + 1),
        self_time=10 * (index + 1),
        track=threading.get_native_id(),
        layer=index,
        inference=np.repeat(np.arange(len(starts)), layers),
    )


def record_runs(recorder, count):
    """Profiled runs, whose layers are handed over in one batch. Returns their start times."""
    layers = len(recorder.network.layers)
    starts = (time.monotonic_ns() + 1000 * layers * np.arange(-count, 0)).tolist()
    numbers = [recorder.record_inference(start, start + 1000 * layers, True) for start in starts]
    recorder.record_layers(layer_calls(layers, starts), numbers)
    return starts


class ScriptedHost:
    """A host that does only what a test tells it to."""

    def __init__(self, name=None):
        self.name = name or unique_socket()
        self.server = socket.socket(socket.AF_UNIX)
        self.server.bind(socket_address(self.name))
        self.server.listen()
        self.server.settimeout(PATIENCE)
        self.app = None

    def accept(self):
        self.app = self.server.accept()[0]
        self.app.settimeout(PATIENCE)
        self.data, self.packets, self._decoder, self._seen = b"", [], Decoder(), 0
        return self.expect(packets.Metadata)

    def greet(self, *commands):
        """Accept and acknowledge an app, and return its directory once it has obeyed the commands."""
        self.accept()
        self.send(packets.Acknowledgement())
        directory = self.expect(packets.Directory)
        self.obeyed(*commands)
        return directory

    def obeyed(self, *commands):
        self.send(*commands, packets.PeriodicSelection())
        self.expect(packets.PeriodicSelection)

    def send(self, *commands):
        self.app.sendall(encoded(commands))

    def expect(self, kind, condition=lambda packet: True):
        while True:
            while self._seen < len(self.packets):
                self._seen += 1
                if isinstance(packet := self.packets[self._seen - 1], kind) and condition(packet):
                    return packet
            assert self._read(), f"the app left before sending a {kind}"

    def to_the_end(self):
        """Raises ConnectionResetError if the app closes with commands unread, on which gatord exits."""
        while self._read():
            pass
        check_as_gatord_does(self.data)
        return capture_of_stream(self.data)

    def _read(self):
        data = self.app.recv(1 << 20)
        self.data += data
        self.packets += self._decoder.feed(data)
        return data

    def close(self):
        self.server.close()
        if self.app:
            self.app.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def check_as_gatord_does(data):
    """What makes gatord drop an app or withdraw a counter. Framing and metadata bypass our decoder."""
    header, length, magic, version, largest, _, *offsets = struct.unpack_from("<11I", data)
    assert (header, magic, version >> 22) == (0, 0x45495434, 1)
    assert all(40 <= offset < length for offset in offsets)
    count = struct.unpack_from("<I", data, 8 + offsets[-1])[0] >> 16
    assert offsets[-1] + 4 + 8 * count <= length
    table = dict(struct.iter_unpack("<II", data[12 + offsets[-1] :][: 8 * count]))
    assert {0x10000, 0x40000, 0x20000} <= set(table)
    assert {each >> 22 for each in table.values()} == {1}
    at = 0
    while at < len(data):
        header, length = struct.unpack_from("<II", data, at)
        assert header in (0, 0x20000, 0x40000, 0x4000000, 0x4010000, 0xC000000)
        largest = largest if header else struct.unpack_from("<I", data, at + 16)[0]
        assert 8 + length <= (largest if header == 0x20000 else 4096)
        assert header != 0xC000000 or (length >= 8 and (length - 8) % 6 == 0)
        assert header != 0x40000 or (length >= 4 and length % 2 == 0)
        at += 8 + length
    declared = {}
    for directory in (each for each in decoded(data) if isinstance(each, packets.Directory)):
        counters = [(category.name, each) for category in directory.categories for each in category.counters]
        uids = [uid for _, each in counters for uid in range(each.uid, each.max_uid + 1)]
        assert len(uids) == len(set(uids))
        assert len({(category, each.name) for category, each in counters}) == len(counters)
        assert all(category.counters for category in directory.categories)
        for category, each in counters:
            assert each.device in (0, *(device.uid for device in directory.devices))
            assert each.counter_set in (0, *(members.uid for members in directory.counter_sets))
            assert declared.setdefault((category, each.name), each) == each


class Hosted:
    def __init__(self, listener, name, path):
        self.listener, self.name, self.path = listener, name, path

    def connect(self):
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(PATIENCE)
        client.connect(socket_address(self.name))
        return client

    def capture(self):
        return read_profile(self.path)


@contextmanager
def hosting(path="heard.lsc", **options):
    """Our own host, on a thread of this process. The capture is saved when the block ends."""
    options = ListenOptions(**{"socket": unique_socket(), **options})
    done = threading.Event()
    with Listener(Path(path), options) as listener:

        def listen():
            while not done.is_set():
                listener.step()

        thread = threading.Thread(target=listen)
        thread.start()
        try:
            yield Hosted(listener, options.socket, Path(path))
        finally:
            done.set()
            thread.join()


@contextmanager
def listening(*arguments, **options):
    """`layerscope listen` as a process, once it has bound its socket."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command_line("listen", *arguments), **streams, **options) as process:
        try:
            assert (line := process.stderr.readline()).startswith("Listening at"), line
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
