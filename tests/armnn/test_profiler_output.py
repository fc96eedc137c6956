import json
import re

import pytest

from layerscope.errors import FormatError

from support.needs import ROOT
from support.profiles import armnn, armnn_event, column, network_of, summary_of

DATA = ROOT / "tests/armnn/profiler_output"
JSON, TEXT = ((DATA / name).read_text() for name in ("profiler.json", "profiler.txt"))


def workload(name, number, wall, **options):
    return armnn_event(
        name, number, [1000 * (run + 1) + 100 * number for run in range(len(wall))], wall, **options
    )


@pytest.mark.parametrize("prefix", ["", "06-01 10:00:00.123  812  812 D ArmnnDriver: "])
@pytest.mark.parametrize("text", [JSON, TEXT], ids=["json", "text"])
def test_real_output_gives_the_totals_that_arm_nn_worked_out(text, prefix):
    network = network_of("".join(prefix + line for line in text.splitlines(keepends=True)))
    assert column(network, "op") == [
        "CopyMem", "Convolution2d", "Activation", "Pooling2d", "FullyConnected", "Softmax", "CopyMem",
    ]  # fmt: skip
    totals = column(network, "total_us")
    assert totals[1:6] == pytest.approx([222.637, 24.476, 154.36, 25.558, 18.155])
    assert totals[0] + totals[6] == pytest.approx(17.815)
    assert column(network, "backend")[1:6] == ["CpuRef"] * 5
    assert (network["inferences"], network["profiled_us"]) == (3, pytest.approx(511.448 / 3))
    assert not network["laid_out"]


def test_sorted_keys_on_one_line():
    assert network_of(json.dumps(json.loads(JSON), sort_keys=True)) == network_of(JSON)


def test_the_first_versions_wrote_real_milliseconds():
    in_ms = re.sub(r" +(\d+\.\d{6})", lambda found: f"{float(found[1]) / 1000:20.6f}", TEXT)
    assert column(network_of(in_ms), "total_us") == pytest.approx(column(network_of(TEXT), "total_us"))


def test_wide_timestamps_touch_their_neighbours():
    touching = re.sub(r" +1726694", "1700001726694", TEXT)
    assert column(network_of(touching), "total_us") == column(network_of(TEXT), "total_us")


def test_old_json_repeats_keys_and_has_stray_bytes():
    def member(key, ms, *children):
        return b'"%s": {\n"raw": [\n%f,\n%f\n],\n"unit": "ms"%s\n}' % (
            key,
            ms,
            ms,
            b"".join(b",\n" + c for c in children),
        )

    convolutions = [
        member(b"ClConvolution2dWorkload_Execute", 0.1, member(b'OpenClKernelTimer/0: \xe0"}\n\x01U', ms))
        for ms in (1, 2)
    ]
    text = b'{\n"ArmNN": {\n%s\n}\n}\n' % member(
        b"inference_measurements", 5, member(b"layer_measurements", 4, *convolutions)
    )
    network = network_of(text)
    assert column(network, "name") == ["ClConvolution2dWorkload_Execute"] * 2
    assert column(network, "device_us") == [1000, 2000]
    assert (network["inferences"], network["profiled_us"], network["laid_out"]) == (2, 5000, True)


def test_opencl_timers_rank_the_layers():
    kernels = [("OpenClKernelTimer/0: gemm", [300, 500])]
    network = network_of(
        armnn([
            workload("ClConvolution2dWorkload_Execute", 3, [5, 5], kernels=kernels),
            workload("RefArgMinMaxWorkload_Execute", 4, [40, 40]),
            workload("CopyMemGeneric_Execute", 5, [390, 390]),
        ])
    )  # fmt: skip
    assert (network["basis"], column(network, "share")) == ("device", pytest.approx([400 / 440, 40 / 440, 0]))
    assert column(network, "device_us") == [400, None, None]


def test_neon_timers_do_not_hide_layers_without_them():
    neon = workload(
        "NeonAdditionWorkload_Execute", 3, [20, 20], kernels=[("NeonKernelTimer/0: Add", [15, 17])]
    )
    network = network_of(armnn([neon, workload("RefGatherWorkload_Execute", 4, [80, 80])]))
    assert (network["basis"], column(network, "share")) == ("measured", [0.2, 0.8])
    assert column(network, "device_us") == [16, None]


def test_zero_timers_are_unavailable():
    kernels = [("OpenClKernelTimer/0: gemm", [0, 0])]
    network = network_of(armnn([workload("ClSoftmaxWorkload_Execute", 3, [5, 5], kernels=kernels)]))
    assert (network["basis"], column(network, "device_us")) == ("measured", [None])
    assert "unavailable" in network["notes"][0]
    assert column(network_of(armnn([workload("RefPadWorkload_Execute", 3, [0, 0])])), "mean_us") == [None]


def test_runs_that_arm_nn_merged_into_the_wrong_measurements():
    # The second run lacks the first kernel, so each of its values lands one place early.
    kernels = [("OpenClKernelTimer/0: reshape", [10, 30]), ("OpenClKernelTimer/1: gemm", [40, 35])]
    key, event = armnn_event("ClConvolution2dWorkload_Execute", 3, [1300, 2335], [60, 2300], kernels)
    event["Wall clock time (Stop)_#3"]["raw"] = [1360]
    (layer,) = network_of(armnn([(key, event)]))["layers"]
    assert (layer["total_us"], layer["device_us"]) == (95, 40)


def test_layer_names_and_details():
    def tensor(shape):
        return {"Shape": shape, "DataType": "Float32", "Num Dims": "4"}

    details = {"Name": "x", "GUID": "21", "Input 0": tensor("[1,8,8,3]"), "Output 0": tensor("[1,8,8,4]")}
    details |= {"Weights 0": tensor("[4,3,3,3]"), "DataLayout": "NHWC"}
    text = armnn(
        [workload("my_QUOTE_NeonConvolution2dWorkload_Execute", 3, [5, 5], guid="21")], Graph=[details]
    )
    (layer,) = network_of(text.replace("QUOTE", '"conv"'))["layers"]
    assert (list(layer["sources"]), layer["op"], layer["backend"]) == (
        ['my_"conv"'],
        "Convolution2d",
        "CpuAcc",
    )
    assert layer["macs"] == 8 * 8 * 4 * 27
    assert list(layer["outputs"][0]["shape"]) == [1, 8, 8, 4]


def test_details_only_are_refused():
    with pytest.raises(FormatError, match="not details only"):
        summary_of('{\n\t"ArmNN": {\n\t\t"Graph":[\n\t\t]\n\t}\n}\n')


def test_a_profile_printed_after_every_run_counts_each_run_once():
    prints = [armnn([workload("RefPadWorkload_Execute", 3, [5] * runs)], runs) for runs in (1, 2, 3)]
    assert network_of("Info: done\n".join(prints))["inferences"] == 3


def test_two_networks_in_one_log():
    other = armnn([workload("RefPadWorkload_Execute", 3, [5, 5])])
    assert [len(each["layers"]) for each in summary_of(JSON + other)["networks"]] == [7, 1]


def test_a_value_that_is_no_time_names_its_line():
    with pytest.raises(FormatError, match="line 7"):
        summary_of(JSON.replace("208.981000", "n/a"))
