import subprocess
from typing import NamedTuple

import pytest

import layerscope as ls
from layerscope.attach.launcher import record_program
from layerscope.engine.schedule import LayerSchedule

from support.native import build_ort_app, quantised, tiny_gguf


class Recorded(NamedTuple):
    status: int
    out: str
    err: str
    warnings: list[str]
    capture: ls.Capture
    summary: dict

    @property
    def network(self):
        (network,) = self.summary["networks"]
        return network

    @property
    def text(self):
        return " ".join(str(self.capture.summary()).split())


@pytest.fixture
def record(tmp_path, capfd):
    """Records in this process, where what is learned about a model is kept from one test to the next."""

    def record(*command, output="app.lsc", **schedule):
        capfd.readouterr()
        outcome = record_program(
            list(map(str, command)), tmp_path / output, LayerSchedule(**schedule), None, 0
        )
        capture = ls.load(tmp_path / output)
        return Recorded(
            outcome.status, *capfd.readouterr(), outcome.warnings, capture, capture.summary().to_dict()
        )

    return record


@pytest.fixture
def record_unharmed(record):
    """Also checks that the program prints and returns what it does when it runs alone."""

    def record_unharmed(*command, **options):
        alone = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        recorded = record(*command, **options)
        assert (recorded.status, recorded.out, recorded.err) == (alone.returncode, alone.stdout, alone.stderr)
        return recorded

    return record_unharmed


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("native")


@pytest.fixture(scope="session")
def app(built):
    return build_ort_app(built / "app")


@pytest.fixture(scope="session")
def cnn(built):
    from support.onnx_graphs import small_cnn

    return small_cnn(built / "cnn.onnx", batch="batch")


@pytest.fixture(scope="session")
def q8(built):
    return quantised(tiny_gguf(built / "tiny.gguf"), "Q8_0")
