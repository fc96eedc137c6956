import os
import signal
import subprocess

import pytest

import layerscope as ls

from support.engine_models import planted_model
from support.programs import write_program

_COUNTS_SIGNALS = """
import signal, sys, time
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
time.sleep(1)
print(flush=True)
while not heard:
    time.sleep(0.01)
time.sleep(1)
sys.exit(10 + len(heard))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_recorded_program_gets_sigterm_once(macos, send):
    command = ["-m", "layerscope", "record", "--", macos.python, write_program(_COUNTS_SIGNALS)]
    with macos.start(*command, stdout=subprocess.PIPE, process_group=0) as record:
        record.stdout.readline()
        send(record.pid, signal.SIGTERM)
        assert record.wait(60) == 11


def test_a_named_socket_becomes_a_file(macos):
    name, model = f"layerscope-test-{os.getpid()}", planted_model("onnxruntime", ".")
    client = [macos.python, "-m", "layerscope", "run", model, "--runs", 3, "--connect", "--socket", name]
    macos.cli("listen", "-o", "heard.lsc", "--socket", name, "--", *client)
    assert ls.load("heard.lsc").summary().networks[0].layers


def test_an_instrument_that_needs_linux_is_refused(macos):
    script = "import layerscope as ls; ls.Profiler().enable(['page_faults'])"
    assert b"Only Linux counts" in macos.run("-c", script, status=1)[1]
