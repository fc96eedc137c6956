"""What is particular to ExecuTorch. The contract tests have what every engine shares."""

import gc
import random
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.reports.html.overview import tiles

from support.command import cli, cli_json, refusal
from support.executorch_models import etrecord_of, export, quantised, write_etdump
from support.needs import need_module

torch = need_module("torch")
nn, runtime = torch.nn, need_module("executorch.runtime")

IMAGE, IDS = torch.rand(1, 3, 16, 16), torch.tensor([2])
MACS = {"stem": 14 * 14 * 8 * 27, "block.conv": 14 * 14 * 8 * 72, "head": 8 * 4}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()

    def forward(self, x):
        return self.act(self.norm(self.conv(x))) + x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Conv2d(3, 8, 3), Block()
        self.table, self.norm, self.head = nn.Embedding(5, 8), nn.LayerNorm(8), nn.Linear(8, 4)

    def forward(self, image, ids):
        return self.head(self.norm(self.block(self.stem(image)).mean((2, 3)) + self.table(ids)))


NET = Net().eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("executorch")


@pytest.fixture(scope="module")
def delegated(folder):
    return export(folder / "delegated.pte", {"forward": (NET, (IMAGE, IDS))})


@pytest.fixture(scope="module")
def portable(folder):
    methods = {"forward": (NET, (IMAGE, IDS)), "head": (NET.head, (torch.rand(3, 8),))}
    return export(folder / "portable.pte", methods, xnnpack=False)


@pytest.fixture(scope="module")
def dump(folder, delegated):
    return write_etdump(delegated, folder / "device.etdp", [("forward", (IMAGE, IDS))] * 4)


def measured(model, named=True, **options):
    options |= {"etrecord": str(etrecord_of(model))} if named else {}
    return ls.run(model, runs=3, warmup=1, options=options).summary().networks[0]


def products(network):
    return {layer.sources[0]: layer.macs for layer in network.layers if layer.macs}


def test_portable_kernels_have_exact_names_and_count_once(portable):
    network = measured(portable)
    assert products(network) == MACS
    assert [(each.op, each.sources) for each in network.layers[-2:]] == [
        ("permute_copy", ("head",)),
        ("addmm", ("head",)),
    ]
    assert {(each.calls, each.inferred, each.backend) for each in network.layers} == {(3, False, "portable")}
    assert (len(network.layers), network.overlap_us) == (11, 0)
    assert [str(each) for each in network.inputs] == ["image 1x3x16x16 float32", "ids 1 int64"]


def test_xnnpacks_kernels_are_matched_to_modules_and_marked(delegated):
    network = measured(delegated)
    assert products(network) == MACS
    assert all(each.inferred == (each.backend == "XNNPACK") for each in network.layers)
    assert ("block.conv", "block.norm", "block.act") in [each.sources for each in network.layers]
    assert all(each.sources or each.serves for each in network.layers)


def test_attention_that_is_spread_over_many_instructions_counts_each_product_once():
    layer, x = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval(), torch.rand(1, 5, 16)
    network = measured(export("block.pte", {"forward": (layer, (x,))}))
    attention = [5 * 16 * 48, 5 * 5 * 16, 5 * 5 * 16, 5 * 16 * 16]
    assert [(each.sources[0], each.macs) for each in network.layers if each.macs != 0] == [
        *(("self_attn", macs) for macs in attention),
        ("linear1", 5 * 16 * 24),
        ("linear2", 5 * 16 * 24),
    ]


def test_a_quantised_program():
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).eval()
    network = measured(export("int8.pte", {"forward": (quantised(module, (IMAGE,)), (IMAGE,))}))
    assert products(network) == {"0": 14 * 14 * 8 * 27, "2": 12 * 12 * 8 * 72}
    assert sum("QC8" in each.name or "QS8" in each.name for each in network.layers if each.macs) == 2


def test_without_an_etrecord_the_program_gives_operators_and_work(portable, delegated):
    network = measured(portable, named=False)
    assert (network.macs, {each.sources for each in network.layers}) == (sum(MACS.values()), {()})
    assert sum("etrecord=FILE" in note for note in network.notes) == 1
    kernels = [each for each in measured(delegated, named=False).layers if each.op == "Convolution"]
    assert [each.macs for each in kernels] == [None, None]


def test_memory_is_known_unless_a_delegate_hides_its_tensors(portable, delegated):
    feature_map, weights = 4 * 8 * 14 * 14, 4 * sum(each.numel() for each in NET.parameters())
    for network in (measured(portable, named=False), measured(delegated)):
        # The skip connection keeps one map alive beside the input and output of the block's layers.
        assert 3 * feature_map <= network.memory.peak_tensor_bytes < 5 * feature_map
        assert network.memory.weight_bytes == pytest.approx(weights, rel=0.1)
    assert "ETRecord" in measured(delegated, named=False).memory.unknown["peak_tensor_bytes"]


def test_a_method_can_be_chosen(portable):
    assert measured(portable, method="head").macs == 3 * 8 * 4
    assert "forward, head" in refusal("run", portable, "--option", "method=tail")


def test_a_dynamic_input_has_its_largest_shape_or_the_one_given_and_no_work_is_guessed():
    rows = {"input": {0: torch.export.Dim("rows", max=9)}}
    model = export(
        "rows.pte", {"forward": (NET.head, (torch.rand(3, 8),))}, xnnpack=False, dynamic_shapes=rows
    )
    for shapes, expected in (({}, (9, 8)), ({"input_0": (4, 8)}, (4, 8))):
        (network,) = ls.run(model, runs=2, warmup=1, shapes=shapes).summary().networks
        assert (network.inputs[0].shape, network.layers[-1].macs) == (expected, None)


def test_the_wrong_etrecord_is_refused(portable, delegated, dump):
    other = f"etrecord={etrecord_of(portable)}"
    assert "same export" in refusal("run", delegated, "--option", other)
    assert "not of the program" in refusal("report", dump, "--option", other)
    assert "not a whole ETRecord" in refusal("run", delegated, "--option", f"etrecord={delegated}")


def test_the_pickles_in_an_etrecord_are_never_opened(delegated, dump):
    with zipfile.ZipFile(etrecord_of(delegated)) as whole, zipfile.ZipFile("bare.etrecord", "w") as bare:
        for name in whole.namelist():
            bare.writestr(
                name, b"" if name.endswith(("state_dict", "constants", "inputs")) else whole.read(name)
            )
    assert products(ls.load(dump, model="bare.etrecord").summary().networks[0]) == MACS


def test_a_build_with_no_tracer_gives_latency_and_names_one_that_has_it(delegated, monkeypatch):
    monkeypatch.setattr(runtime.Program, "write_etdump_result_to_file", lambda *paths: None)
    network = measured(delegated)
    assert (network.latency.count, network.layers) == (3, [])
    assert "1.5.1" in " ".join(network.notes)


def test_the_thread_pool_is_not_replaced_under_a_loaded_method(delegated):
    assert ls.run(delegated, runs=1, threads=1).summary().networks[0].threads == 1
    method = runtime.Runtime.get().load_program(delegated).load_method("forward")
    with pytest.raises(ls.LayerscopeError, match="one thread pool"):
        ls.run(delegated, runs=1, threads=2)
    assert method.execute((IMAGE, IDS))[0].shape == (1, 4)
    del method
    gc.collect()


def test_an_etdump_has_the_times_that_executorchs_own_reader_finds(dump):
    read = need_module("executorch.devtools.etdump.serialize").deserialize_from_etdump_flatcc
    expected, runs = Counter(), []
    for block in read(dump.read_bytes()).run_data:
        for event in (each.profile_event for each in block.events):
            nanoseconds, name = event.end_time - event.start_time, event.name or ""
            runs += [nanoseconds] * (name == "Method::execute")
            if name.startswith("native_call") or event.delegate_debug_id_str:
                expected[event.instruction_id, name, event.delegate_debug_id_str] += nanoseconds
    (network,) = ls.load(dump).summary(warmup=0).networks
    assert [each.total_us * 1000 for each in network.layers] == pytest.approx(list(expected.values()))
    assert (network.inferences, network.profiled_us * 1000) == (4, pytest.approx(sum(runs) / 4))
    assert network.unattributed_us * 1000 == pytest.approx((sum(runs) - expected.total()) / 4)


def test_an_etdump_and_its_etrecord_open_without_pytorch(dump, delegated):
    code = (
        "import sys; sys.modules.update(torch=None, executorch=None); import layerscope as ls; "
        "print(ls.load(sys.argv[1], options={'etrecord': sys.argv[2]}).summary().networks[0].macs)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, dump, etrecord_of(delegated)], text=True)
    assert int(printed) == sum(MACS.values())


def test_the_time_unit_is_stated_and_cycles_stay_cycles(dump):
    def report(*unit):
        return cli_json("report", dump, "--warmup", 0, *unit)["networks"][0]

    assumed, micro, cycles = (
        report(),
        report("--option", "time_unit=US"),
        report("--option", "time_unit=cycles"),
    )
    assert ["as nanoseconds" in " ".join(each["notes"]) for each in (assumed, micro)] == [True, False]
    means = [each["mean_us"] * 1000 for each in assumed["layers"]]
    assert [each["mean_us"] for each in micro["layers"]] == pytest.approx(means)
    assert [each["ticks"] for each in cycles["layers"]] == pytest.approx(means)
    assert {each["mean_us"] for each in cycles["layers"]} == {None}
    table = cli("report", dump, "--option", "time_unit=cycles").stdout
    assert ("Cycles" in table, "µs" in table) == (True, False)
    assert "ns, us, ms, s, cycles" in refusal("report", dump, "--option", "time_unit=hours")


def test_the_page_gives_the_work_of_one_inference_for_an_etdump_in_cycles(dump, delegated):
    options = {"time_unit": "cycles", "etrecord": str(etrecord_of(delegated))}
    (network,) = ls.load(dump, options=options).summary().networks
    (work,) = (each for each in tiles(network, None, None) if each.label.startswith("Work"))
    assert (network.macs, work.note.split()[-1]) == (sum(MACS.values()), "inference")


def test_each_method_in_an_etdump_is_a_network(portable):
    calls = [("forward", (IMAGE, IDS)), ("head", (torch.rand(3, 8),)), ("forward", (IMAGE, IDS))]
    networks = ls.load(write_etdump(portable, "two.etdp", calls), model=portable).summary().networks
    assert [(each.name, each.inferences, each.macs) for each in networks] == [
        ("two:forward", 2, sum(MACS.values())),
        ("two:head", 1, 3 * 8 * 4),
    ]


def test_a_damaged_etdump_or_program_gives_a_clear_error_or_a_report(dump, portable):
    whole, choose = dump.read_bytes(), random.Random(0)
    for length in (12, 100, len(whole) // 2, len(whole) - 30):
        Path("cut.etdp").write_bytes(whole[:length])
        assert "cut short or damaged" in refusal("report", "cut.etdp")
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[choose.randrange(12, len(whole))] = choose.randrange(256)
        Path("bad.etdp").write_bytes(damaged)
        try:
            assert all(each.inferences <= 4 for each in ls.load("bad.etdp").summary().networks)
        except ls.LayerscopeError as error:
            assert "bad.etdp" in str(error)  # noqa: PT017 - either outcome is right
    Path("cut.pte").write_bytes(portable.read_bytes()[:300])
    assert "cut short" in refusal("run", "cut.pte")
    assert "layerscope run" in refusal("report", portable)


def test_the_older_module_interface_is_recorded_with_each_method_apart(portable):
    bindings = need_module("executorch.extension.pybindings.portable_lib")
    with ls.profile("app.lsc", layer_runs=0):
        module = bindings._load_for_executorch(str(portable))
        module.forward((IMAGE, IDS)), module((IMAGE, IDS)), module.run_method("head", [torch.rand(3, 8)])
    networks = ls.load("app.lsc").summary().networks
    assert [(each.name, each.inferences) for each in networks] == [("portable", 2), ("portable:head", 1)]


def test_diff_aligns_a_module_with_its_export_and_compares_their_outputs(delegated):
    Path("net.py").write_text(
        "import torch\ndef build():\n    return torch.load('net.pt', weights_only=False)\n"
    )
    module = nn.Sequential(NET.stem, NET.block.conv, NET.block.act).eval()
    torch.save((module, IMAGE), "net.pt")
    model = export("net.pte", {"forward": (module, (IMAGE,))})
    options = ("--option", f"b:etrecord={etrecord_of(model)}", "--threads", 1, "--seconds", 1)
    result = cli_json("diff", "net.py:build", model, *options)
    assert result["outputs"]["outputs"][0]["cosine"] == pytest.approx(1)
    both = [each for each in result["layers"] if each["a"] and each["b"]]
    assert sorted(each["name"].split()[0] for each in both) == ["0", "1"]
