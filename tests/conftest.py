import os
import signal
import sys

import pytest
from hypothesis import settings

from layerscope.platforms.signals import signals_named

from support.needs import QUICK, slow

for switch in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[switch] = "1"

# Each takes a second or so after every `run`. Their own tests ask for them with `skip=()`.
os.environ["LAYERSCOPE_SKIP"] = "memory,limits"

# A shell's background job, or nohup, hands these down ignored, and tests send them to their own children.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in signals_named("SIGHUP SIGQUIT"):
    signal.signal(number, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def _skip_on_starting_python(event, arguments):
    if event == "subprocess.Popen" and sys.executable in arguments[1]:
        slow("starts another Python")


def pytest_collection():
    """Not any earlier, because pytest-xdist starts its workers as other Pythons."""
    if QUICK:
        sys.addaudithook(_skip_on_starting_python)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
