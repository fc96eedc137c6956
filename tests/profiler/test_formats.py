"""Against the output of real Arm NN 20.08 for the same events."""

import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerscope as ls
from layerscope.formats.capture import write_capture
from layerscope.profiler.events import Event
from layerscope.profiler.json_output import write_json
from layerscope.profiler.text_output import write_text
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import Label
from layerscope.records.network import Averages, Layer, LayerAverage, Network, Tensor
from layerscope.records.tables import EXECUTIONS, INFERENCES, KERNELS, make_table

from support.command import cli, refusal
from support.needs import ROOT

REAL_TEXT = (ROOT / "tests/armnn/profiler_output/profiler.txt").read_text()
REAL_JSON = (ROOT / "tests/armnn/profiler_output/profiler.json").read_text()


def real_events():
    outermost, open_events = [], []
    for line in REAL_TEXT.split("\n\n")[0].splitlines()[1:]:
        name, _, start, stop, backend = line.rsplit(maxsplit=4)
        start, stop = (int(each.replace(".", "")) // 1000 for each in (start, stop))
        open_events = [each for each in open_events if each.end_ns >= stop]
        event = Event(name.strip(), backend, None, start, stop)
        (open_events[-1].children if open_events else outermost).append(event)
        open_events.append(event)
    return outermost


def text(events):
    write_text(events, stream := io.StringIO())
    return stream.getvalue()


def document(events):
    write_json([events], stream := io.StringIO())
    return stream.getvalue()


def inference(*layers, at=0):
    """Each layer is a name and a duration in microseconds."""
    events, start = [], at
    for name, microseconds in layers:
        events.append(Event(name, start_ns=at, end_ns=(at := at + microseconds * 1000)))
    return Event("EnqueueWorkload", start_ns=start, end_ns=at, children=events)


def durations(event):
    """The wall-clock times of every event inside one of the JSON."""
    found = {}
    for key, member in event.items():
        if isinstance(member, dict) and member["type"] == "Event":
            found |= {key: member[f"Wall clock time_#{key.rpartition('#')[2]}"]["raw"], **durations(member)}
    return found


def test_the_json_is_arm_nns_byte_for_byte():
    assert document(real_events()) == REAL_JSON


def test_the_text_is_arm_nns_byte_for_byte_but_for_its_faults():
    def without_inference_tables(report):
        return re.sub(r"(?s)(> Begin Inference: \d\n\n).*?(\n\n\n> End)", r"\1\2", report)

    ours = text(real_events())
    assert without_inference_tables(ours) == without_inference_tables(REAL_TEXT).replace("(ms)", "(us)")


def test_each_inference_has_all_its_own_events_and_only_its_own_statistics():
    events = real_events()
    for number, event in enumerate(events):
        tables = text([event]).split("\n***\n")[0]
        assert len(tables.split("\n\n")[0].splitlines()) == 1 + 14
        assert f"> Begin Inference: {number}\n\n{tables}\n> End Inference: {number}\n" in text(events)
    assert re.search(r"EnqueueWorkload( +151\.935){4} +1\n", text(events).split("Begin Inference: 2")[1])


@given(st.text())
def test_any_name_stays_one_key_and_one_line(name):
    run = inference((f"{name}.", 1))
    assert list(durations(json.loads(document([run]))["ArmNN"]))[1] == f"{name}._#2"
    assert len(text([run]).splitlines()) == len(text([inference(("plain", 1))]).splitlines())
    assert text([run]).replace("\n", "").replace("\t", "").isprintable()


def test_runs_that_differ_are_merged_by_name():
    runs = [inference(("a", 1), ("then", 2), ("a", 3)), inference(("a", 4), ("a", 5), ("else", 6))]
    assert durations(json.loads(document(runs))["ArmNN"]) == {
        "inference_measurements_#1": [6, 15], "a_#2": [1, 4], "then_#3": [2], "a_#4": [3, 5], "else_#5": [6],
    }  # fmt: skip


def test_optimising_and_loading_come_first_as_in_later_versions():
    root = json.loads(document([Event("LoadedNetwork", end_ns=5000), inference(("a", 1))]))["ArmNN"]
    assert list(root) == [
        "optimize_measurements_#1",
        "loaded_network_measurements_#2",
        "inference_measurements_#3",
    ]
    assert root["optimize_measurements_#1"] == {"type": "Event"}


def save(*items):
    write_capture(build_capture("test", items), Path("a.lsc"))


def two_runs(network=0, **description):
    """A plain run, then two with a convolution of 4 and 6 µs, and a softmax of 1."""
    output = Tensor(dtype="int32", shape=(2, 3))
    layers = (Layer(name="conv_1", op="CONV_2D", outputs=(output,)), Layer(name="out", op="Softmax"))
    return [
        Network(id=network, name="n", engine="toy", layers=layers, **description),
        make_table(
            INFERENCES, network=network, start=[0, 10_000, 20_000], duration=9000, number=[0, 1, 2],
            profiled=[False, True, True],
        ),
        make_table(
            EXECUTIONS, network=network, start=[21_000, 27_000, 11_000, 15_000], layer=[0, 1, 0, 1],
            duration=[6000, 1000, 4000, 1000], inference=[2, 2, 1, 1],
        ),
    ]  # fmt: skip


def exported(*options):
    cli("export", "a.lsc", "--format", "armnn-json", "-o", "a.json", *options)
    return json.loads(Path("a.json").read_text())["ArmNN"]


def test_an_export_has_each_networks_profiled_runs_with_details_on_request():
    save(*two_runs(), *two_runs(network=1))
    assert list(durations(exported()).items())[:5] == [
        ("inference_measurements_#1", [9, 9]),
        ("Execute_#2", [5, 7]),
        ("conv_1_Conv2dWorkload_Execute_#3", [4, 6]),
        ("out_SoftmaxWorkload_Execute_#4", [1, 1]),
        ("inference_measurements_#5", [9, 9]),
    ]
    assert "Graph" not in exported()
    detailed = exported("--details")
    details = detailed["Graph"][2]
    assert details["Output 0"] == {"Shape": "[2,3]", "DataType": "Signed32", "Num Dims": "2"}
    layer = detailed["inference_measurements_#5"]["Execute_#6"]["conv_1_Conv2dWorkload_Execute_#7"]
    assert layer["GUID"] == details["GUID"] == "2"


@pytest.mark.parametrize("laid_out", [False, True])
@pytest.mark.parametrize("format", ["armnn-json", "armnn-text"])
def test_an_export_reads_back_with_the_same_times(format, laid_out):
    save(*two_runs(laid_out=laid_out))
    cli("export", "a.lsc", "--format", format, "-o", "out")
    [network] = ls.load("out").summary(warmup=0).networks
    assert (network.profiled_inferences, network.profiled_us, network.laid_out) == (2, 9, laid_out)
    assert [(each.sources, each.mean_us) for each in network.layers] == [(("conv_1",), 5), (("out",), 1)]


def test_a_devices_kernels_come_before_their_layers_wall_clock():
    kernels = make_table(KERNELS, start=[11_000, 12_000], duration=[500, 2500], inference=1)
    save(*two_runs(), Label(id=0, text="gemm"), kernels)
    layer = exported()["inference_measurements_#1"]["Execute_#2"]["conv_1_Conv2dWorkload_Execute_#3"]
    assert [(key, each["raw"]) for key, each in list(layer.items())[2:5]] == [
        ("KernelTimer/0: gemm_#3", [0.5]), ("KernelTimer/1: gemm_#3", [2.5]), ("Wall clock time_#3", [4, 6]),
    ]  # fmt: skip


def test_no_inference_is_invented():
    save(two_runs()[0], make_table(EXECUTIONS, start=[0, 1000], duration=[5000, 2000], layer=[0, 1]))
    root = exported()
    assert root["inference_measurements_#1"] == {"type": "Event"}
    assert "out_SoftmaxWorkload_Execute_#4" in root["Execute_#2"]["conv_1_Conv2dWorkload_Execute_#3"]


@pytest.mark.parametrize("format", ["armnn-json", "armnn-text"])
@pytest.mark.parametrize("items", [1, 2], ids=["alone", "beside whole runs"])
def test_averages_are_refused(format, items):
    network, *others = two_runs()
    runs = [each for each in others if getattr(each, "dtype", None) == INFERENCES]
    save(*[network, *runs][:items], Averages(layers=(LayerAverage(mean_ns=1), LayerAverage(mean_ns=2))))
    assert "only averages" in refusal("export", "a.lsc", "--format", format, "-o", "out")
