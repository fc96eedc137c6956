"""Realistic programs give the same output, files and exit status with and without `record`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import layerscope as ls

from support.command import command_line
from support.engine_models import planted_onnx
from support.needs import need_module

PROGRAMS = Path(__file__).parent / "programs"


def outcome(folder, command):
    """What a user could observe. A daemon holds the pipes, so this also waits for that."""
    shutil.copytree(PROGRAMS, folder, ignore=shutil.ignore_patterns("__pycache__"))
    planted_onnx(folder, rows="rows")
    (folder / "temporary").mkdir()
    variables = os.environ | {"TMPDIR": str(folder / "temporary")}
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=120)
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    files = {
        str(each.relative_to(folder)): each.is_file() and each.read_bytes() for each in folder.rglob("*")
    }
    return result, files


def same_under_record(arguments, *options, status=0):
    """Returns the summary, so that a test can check that the program really was recorded."""
    command, capture = [sys.executable, *arguments], Path("app.lsc").absolute()
    plain, plain_files = outcome(Path("plain").absolute(), command)
    assert plain.returncode == status, plain.stdout + plain.stderr
    recorded, files = outcome(
        Path("recorded").absolute(), command_line("record", "-o", capture, *options, "--", *command)
    )
    assert (recorded.returncode, recorded.stdout) == (status, plain.stdout), recorded.stdout
    assert recorded.stderr.startswith(plain.stderr)
    assert "Warning" not in recorded.stderr
    assert files == plain_files
    summary = ls.load(capture).summary(warmup=0)
    assert (summary.complete, summary.lost_events) == (True, 0)
    return summary


def inferences(summary):
    return sum(network.inferences for network in summary.networks)


def has_layers(summary):
    return any(layer.total_us for network in summary.networks for layer in network.layers)


@pytest.mark.parametrize(
    ("program", "runs", "status"),
    [("threaded_server", 40, 0), ("prefork_workers", 31, 3), ("daemon", 30, 0), ("asyncio_pipeline", 30, 0)],
)
def test_a_service(program, runs, status):
    summary = same_under_record([f"{program}.py"], "--layer-runs", 10, status=status)
    assert inferences(summary) == runs
    assert has_layers(summary)


def test_a_test_suite_with_mocks(monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # An option could make the inner suite print times.
    summary = same_under_record(["mocking_suite.py"])
    assert inferences(summary) == 15
    assert has_layers(summary)


def test_uvicorn_stopped_by_sigterm():
    need_module("uvicorn")
    summary = same_under_record(["uvicorn_server.py"], status=-signal.SIGTERM)
    assert inferences(summary) == 10
    assert has_layers(summary)


def test_a_model_file_that_is_replaced_while_serving():
    summary = same_under_record(["replaced_model.py"], "--layer-runs", 2, "--layer-period", 0.01)
    (network,) = summary.networks
    assert network.inferences == 200
    assert network.profiled_inferences > 4


def test_many_sessions_under_a_low_descriptor_limit():
    summary = same_under_record(["many_sessions.py"])
    assert inferences(summary) == 100
    assert all(network.profiled_inferences == 1 for network in summary.networks)


def test_a_subclass_of_the_session():
    assert inferences(same_under_record(["session_subclass.py"])) == 4


def test_a_deeply_recursive_module():
    need_module("torch")
    assert inferences(same_under_record(["recursive_module.py"])) == 3
