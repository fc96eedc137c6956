import asyncio
import io
import json
import mmap
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest

import layerscope as ls
from layerscope.errors import UsageError
from layerscope.profiler.instruments import PerfCounters
from layerscope.profiler.profiler import MAX_DEPTH
from layerscope.runtime.runtime import Runtime

from support.armnn_profiles import json_of, text_of
from support.backends import ToyEngine, registry_of
from support.needs import need_module
from support.perf import PAGE_FAULTS, need_perf


def tree(events):
    return [(each.label, tree(each.children)) if each.children else each.label for each in events]


def values(event):
    return {name: value for name, value, _ in event.measurements}


@pytest.fixture
def profiler():
    profiler = ls.Profiler()
    profiler.enable()
    return profiler


@pytest.fixture
def runtime():
    with Runtime(registry=registry_of(ToyEngine())) as runtime:
        yield runtime


def test_it_is_off_until_enabled_and_keeps_its_events_when_disabled():
    profiler = ls.Profiler()
    with profiler.event("before"):
        assert not profiler.enabled
        profiler.enable()
        with profiler.event("during", backend="CpuRef", guid=7):
            assert profiler.enabled
            profiler.disable()
    with profiler.event("after"):
        pass
    [event] = profiler.events
    assert (event.label, event.backend, event.guid) == ("during", "CpuRef", 7)
    assert event.end_ns >= event.start_ns
    profiler.clear()
    assert profiler.events == []


def test_events_nest_and_end_on_exceptions(profiler):
    other = ls.Profiler()
    other.enable()
    with profiler.event("outer"), other.event("other"):
        with pytest.raises(KeyError), profiler.event("failing"), profiler.event("inner"):
            raise KeyError
        with profiler.event("sleeping"):
            time.sleep(0.01)
    assert tree(profiler.events) == [("outer", [("failing", ["inner"]), "sleeping"])]
    assert tree(other.events) == ["other"]
    outer = profiler.events[0]
    assert outer.wall_clock[0] >= outer.children[1].wall_clock[0] >= 10_000


def test_threads_and_tasks_nest_on_their_own(profiler):
    def in_thread():
        with profiler.event("thread"):
            pass

    async def task(name):
        with profiler.event(name):
            await asyncio.sleep(0)
            with profiler.event(f"in {name}"):
                await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task("a"), task("b"))

    with profiler.event("main"):
        (thread := threading.Thread(target=in_thread)).start()
        thread.join()
        asyncio.run(both())
    assert tree(profiler.events) == [("main", [("a", ["in a"]), ("b", ["in b"])]), "thread"]


def test_nesting_has_a_limit_up_to_which_reports_work(profiler):
    with ExitStack() as stack:
        for _ in range(MAX_DEPTH):
            stack.enter_context(profiler.event("deep"))
        with pytest.raises(UsageError, match="inside 200 others"):
            stack.enter_context(profiler.event("deeper"))
    assert text_of(profiler).count("deep") == MAX_DEPTH + 1
    assert json.dumps(json_of(profiler)).count("deep_#") == MAX_DEPTH


def test_the_named_instruments_measure_the_calling_thread(profiler):
    need_perf()
    profiler.enable("cpu_time")
    with profiler.event("sleep"):
        time.sleep(0.05)
    with profiler.event("work", instruments=["page_faults", "cpu_time", PerfCounters([PAGE_FAULTS])]):
        memory = mmap.mmap(-1, 3000 * mmap.PAGESIZE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)  # With huge pages, one fault would cover hundreds.
        memory[:: mmap.PAGESIZE] = bytes(3000)
    sleep, work = map(values, profiler.events)
    assert list(sleep) == ["Thread CPU time"]
    assert list(work) == ["Thread CPU time", "Minor page faults", "Major page faults", "Faults"]
    assert sleep["Thread CPU time"] < 25_000
    assert work["Thread CPU time"] > 100
    assert 3000 <= work["Faults"] <= work["Minor page faults"] < 3300
    with pytest.raises(UsageError, match="one of: cpu_time, page_faults, perf"):
        profiler.enable(["cpu"])


def test_an_instrument_plugs_in_and_a_faulty_one_is_set_aside(profiler, caplog):
    class Ticks(ls.Instrument):
        ticks = 0

        def start(self):
            self.ticks += 1
            return self.ticks

        def stop(self, started):
            return [("Ticks", self.ticks - started, "ticks")]

    class Faulty(Ticks):
        def stop(self, started):
            raise OSError("no sensor")

    profiler.enable([Faulty(), Ticks()])
    with profiler.event("outer"), profiler.event("inner"):
        pass
    outer = json_of(profiler)["outer_#2"]
    assert outer["Ticks_#2"] == {"type": "Measurement", "raw": [1], "unit": "ticks"}
    assert outer["inner_#3"]["Ticks_#3"]["raw"] == [0]
    [warning] = caplog.messages
    assert "no sensor" in warning


def test_an_open_event_gives_arm_nns_one_line(profiler):
    with profiler.event("open"), profiler.event("EnqueueWorkload"):
        [line] = text_of(profiler).splitlines()
        assert json_of(profiler)["inference_measurements_#1"] == {"type": "Event"}
    assert line.startswith("Cannot write profiling stats.")


def test_binary_streams_get_the_same_bytes(profiler):
    with profiler.event("größe"):
        pass
    for write in (profiler.write_text, profiler.write_json):
        write(text := io.StringIO())
        write(binary := io.BytesIO())
        assert binary.getvalue().decode() == text.getvalue()


LAYERS = ("Execute", ["double_MulWorkload_Execute", 'add "one"_AddScalarWorkload_Execute'])


@pytest.mark.parametrize(("model", "collections"), [("model", 2), ("one-shot", 1)])
def test_each_network_has_its_own_and_gives_layer_events_while_it_is_on(runtime, model, collections):
    network, other = runtime.load(model), runtime.load(model)
    network.run(1)
    network.profiler.enable()
    with network.profiler.event("frame"):
        assert network.run(1) == 3
    network.run(1)
    other.run(1)
    network.profiler.disable()
    network.run(1)
    network.unload()
    events = network.profiler.events
    assert tree(events) == [("frame", [("EnqueueWorkload", [LAYERS])]), ("EnqueueWorkload", [LAYERS])]
    assert (other.profiler.events, network.executable.collections) == ([], collections)
    inference, _, first, last = events[1].walk()
    assert (inference.start_ns, inference.end_ns) == (first.start_ns, last.end_ns)
    assert [(each.backend, each.guid) for each in (first, last)] == [("toy", 0), ("Toy", 1)]


def test_runs_from_many_threads_each_get_their_own_layers(runtime):
    network = runtime.load("one-shot")
    network.profiler.enable()
    threads = [threading.Thread(target=lambda: [network.run(1) for _ in range(300)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    events = network.profiler.events
    assert len(events) == 1200
    assert all(each.wall_clock == each.children[0].wall_clock for each in events)


def test_details_come_with_events_or_alone(runtime):
    network = runtime.load("one-shot")
    network.profiler.enable("cpu_time")
    network.run(1)
    tensor = {"Shape": "[1,4]", "DataType": "Float32", "Num Dims": "2"}
    graph = [
        {
            "Name": "double_MulWorkload_Construct",
            "GUID": "0",
            "Input 0": tensor,
            "Output 0": tensor,
            "by": "2",
        },
        {"Name": 'add "one"_AddScalarWorkload_Construct', "GUID": "1"},
    ]
    assert json_of(network.profiler, details=True, events=False) == {"Graph": graph}
    assert json_of(network.profiler, details=True) == {"Graph": graph, **json_of(network.profiler)}
    inference = json_of(network.profiler)["inference_measurements_#1"]
    assert inference["Execute_#2"]["double_MulWorkload_Execute_#3"]["GUID"] == "0"
    assert inference["Time under instruments_#1"]["raw"] >= inference["Wall clock time_#1"]["raw"]


def convolution_then_softmax(path):
    onnx = need_module("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        tiny (float[1, 3, 32, 32] x, float[4, 3, 3, 3] w) => (float[1, 4, 30, 30] y) {
            [first] c = Conv(x, w)
            [second] y = Softmax(c)
        }
    """)
    onnx.save(model, path)
    return {"x": np.ones((1, 3, 32, 32), np.float32), "w": np.ones((4, 3, 3, 3), np.float32)}


def test_a_real_engine_gives_every_inference_its_layers():
    need_module("onnxruntime")
    inputs = convolution_then_softmax("tiny.onnx")
    with ls.Runtime() as runtime:
        network = runtime.load("tiny.onnx", threads=1)
        plain = network.run(inputs)
        network.profiler.enable()
        for _ in range(3):
            np.testing.assert_array_equal(network.run(inputs), plain)
        events = network.profiler.events
    layers = ("Execute", ["first_ConvWorkload_Execute", "second_SoftmaxWorkload_Execute"])
    assert tree(events) == [("EnqueueWorkload", [layers])] * 3
    assert all(each.wall_clock[0] >= each.children[0].wall_clock[0] > 0 for each in events)
    assert json_of(network.profiler, details=True)["Graph"][0]["Output 0"]["Shape"] == "[1,4,30,30]"


def test_an_engine_with_only_averages_says_that_it_gives_no_layer_events(caplog):
    need_module("openvino")
    inputs = convolution_then_softmax("tiny.onnx")
    with ls.Runtime() as runtime:
        network = runtime.load("tiny.onnx", engine="openvino", threads=1)
        network.profiler.enable()
        for _ in range(3):
            network.run(inputs)
    assert tree(network.profiler.events) == ["EnqueueWorkload"] * 3
    assert sum("only layers' averages" in message for message in caplog.messages) == 1


def test_a_path_is_refused_as_a_stream():
    with pytest.raises(ls.LayerscopeError, match="Give an open file"):
        ls.Profiler().write_json("profile.json")
