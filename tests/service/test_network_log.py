import asyncio
import threading
from time import monotonic_ns

import numpy as np
import pytest

from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import Loss
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, make_table
from layerscope.service import network_log
from layerscope.service.network_log import NetworkLog


def new_recorder():
    items = []
    return NetworkLog(Network(name="model", layers=(Layer(name="only"),)), items.append), items


def test_every_run_of_many_threads_is_taken_once():
    recorder, items = new_recorder()
    together = threading.Barrier(4)

    def work():
        together.wait()
        for _ in range(20_000):
            recorder.record_inference(5, 7, False)

    threads = [threading.Thread(target=work) for _ in range(4)]
    [each.start() for each in threads]
    while any(each.is_alive() for each in threads):
        items.extend(recorder.poll())
    capture = build_capture("", items + recorder.poll())
    assert np.sort(capture.inferences["number"]).tolist() == list(range(80_000))
    assert set(capture.inferences[["start", "duration", "profiled"]].tolist()) == {(5, 2, False)}
    assert {track.tid for track in capture.tracks} == {each.native_id for each in threads}
    assert recorder.inferences == 80_000


def test_runs_that_do_not_fit_are_counted(monkeypatch):
    monkeypatch.setattr(network_log, "MOST_WAITING_ROWS", 3)
    recorder, _ = new_recorder()
    for _ in range(10):
        recorder.record_inference(0, 1, False)
    rows, loss = recorder.poll()
    assert isinstance(loss, Loss)
    assert (len(rows), loss.events, recorder.inferences, recorder.poll()) == (3, 7, 10, [])


def test_timed_runs_are_recorded_like_any_other(monkeypatch):
    monkeypatch.setattr(network_log, "MOST_WAITING_ROWS", 7)
    items = []
    recorder = NetworkLog(Network(id=9, name="model"), items.append)

    def run_twice():
        return [recorder.time_run(monotonic_ns, (), {}, (0, 0)) for _ in range(2)]

    async def in_a_task():
        return run_twice()

    inside = run_twice()
    recorder.paused = True
    run_twice()
    recorder.paused = False
    with pytest.raises(ValueError, match="invalid literal"):
        recorder.time_run(int, ("9",), {"base": 2}, (0, 0))
    inside += asyncio.run(in_a_task()) + run_twice() + run_twice()
    rows, loss = recorder.poll()
    assert rows[["network", "number", "profiled"]].tolist() == [(9, number, False) for number in range(7)]
    assert (rows["start"] <= inside[:7]).all()
    assert (inside[:7] <= rows["start"] + rows["duration"]).all()
    assert (rows["track"] == threading.get_native_id()).tolist() == [True] * 2 + [False] * 2 + [True] * 3
    assert loss.events == 1


def test_the_layers_of_paused_runs_are_dropped():
    recorder, items = new_recorder()
    numbers = []
    for recorder.paused in (False, True, False):
        numbers.append(recorder.record_inference(0, 1, True))
    recorder.record_layers(make_table(EXECUTIONS, start=[10, 20, 30], inference=[0, 1, 2]), numbers)
    capture = build_capture("", items + recorder.poll())
    assert capture.executions[["start", "inference"]].tolist() == [(10, 0), (30, 1)]
    assert capture.inferences["number"].tolist() == [0, 1]


def test_layers_that_come_after_the_unloading_or_fit_no_run_are_accounted_for():
    recorder, items = new_recorder()
    numbers = [recorder.record_inference(0, 1, True)]
    recorder.close()
    recorder.record_layers(make_table(EXECUTIONS, inference=[0]), numbers)
    recorder.record_layers(make_table(EXECUTIONS, inference=[0, 5]), numbers)
    capture = build_capture("", items)
    assert (len(capture.inferences), len(capture.executions), capture.lost_events) == (1, 1, 2)


def test_layers_follow_their_run_onto_its_tasks_track():
    recorder, items = new_recorder()

    async def run():
        return recorder.record_inference(monotonic_ns(), monotonic_ns(), True)

    numbers = [recorder.record_inference(0, 1, True), asyncio.run(run())]
    recorder.record_layers(make_table(EXECUTIONS, inference=[0, 1], track=threading.get_native_id()), numbers)
    capture = build_capture("", items + recorder.poll())
    assert capture.executions["track"].tolist() == capture.inferences["track"].tolist() == [0, 1]
