import time

import pytest

import layerscope as ls
from layerscope.measure import pacing

from support.command import cli, refusal
from support.onnx_graphs import small_cnn


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in sleeps and runs."""
    now = [0.0]
    monkeypatch.setattr(pacing, "monotonic", lambda: now[0])
    monkeypatch.setattr(pacing, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    return now


@pytest.mark.parametrize(
    ("durations", "starts", "frames", "missed"),
    [
        ([0.5] * 4, [0, 1, 2, 3], 4, 0),
        ([0.5, 1.25, 0.5, 0.5], [0, 1, 2.25, 3], 4, 1),
        ([3.25, 0.5, 0.5], [0, 3.25, 4], 5, 3),
        ([1.5] * 4, [0, 1.5, 3, 4.5], 6, 6),
    ],
)
def test_late_and_dropped_frames_miss_their_deadlines(clock, durations, starts, frames, missed):
    started, remaining = [], iter(durations)

    def run():
        started.append(clock[0] - 1)
        clock[0] += next(remaining)

    result = pacing.run_paced(run, rate=1, seconds=100, most=len(durations))
    assert started == starts
    assert (result.frames, result.missed, result.runs) == (frames, missed, len(durations))


def test_cpu_time_counts_work_and_not_waiting():
    def work():
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass

    result = pacing.run_paced(work, rate=10, seconds=100, most=4)
    assert 0.07e9 < result.cpu_ns < 0.2e9


def test_run_paces_its_inferences_and_the_capture_keeps_that():
    result = cli("run", small_cnn(), "--rate", "50 fps", "--runs", 8, "--threads", 1, "-o", "paced.lsc")
    assert "50 Hz, missed" in result.stdout
    capture = ls.load("paced.lsc")
    (network,) = capture.summary().to_dict()["networks"]
    assert network["latency"]["count"] == network["profiled_inferences"] == 8
    assert network["pacing"]["rate_hz"] == 50
    assert network["pacing"]["frames"] >= 8
    starts = capture._data.inferences["start"][-16:]
    assert starts[-1] - starts[0] > 14 * 0.02e9


def test_a_rate_that_cannot_be_kept_misses_every_deadline():
    (network,) = ls.run(small_cnn(), rate=1e6, runs=4, threads=1).summary().networks
    assert network.pacing.missed == network.pacing.frames > 4


def test_a_tight_loop_has_no_pacing():
    assert ls.run(small_cnn(), runs=1).summary().to_dict()["networks"][0]["pacing"] is None


@pytest.mark.parametrize("rate", ["0", "-3", "nan", "inf", "fast"])
def test_a_bad_rate_is_refused(rate):
    assert "such as 30" in refusal("run", small_cnn(), "--rate", rate)
