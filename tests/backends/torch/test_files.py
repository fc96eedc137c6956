"""`layerscope run` on each kind of PyTorch file."""

from pathlib import Path

import numpy as np
import pytest

from support.command import cli_json, refusal
from support.models import package_file
from support.torch_models import Small, measure, nn, torch

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*not writable")

MACS = {"stem": 256, "blocks.0.0": 512, "blocks.1.0": 512, "head": 128}


def run(*arguments):
    return cli_json("run", *arguments, "--runs", 2, "--warmup", 3)["networks"][0]


def macs_by_source(network):
    assert not any(layer["inferred"] for layer in network["layers"])
    return {layer["sources"][0]: layer["macs"] for layer in network["layers"] if layer["macs"]}


def test_an_exported_program():
    batch = {"x": {0: torch.export.Dim("batch")}}
    torch.export.save(torch.export.export(Small().eval(), (torch.rand(2, 8),), dynamic_shapes=batch), "m.pt2")
    network = run("m.pt2")
    assert macs_by_source(network) == MACS
    assert {layer["sources"][0] for layer in network["layers"] if layer["name"] == "aten::add"} == {"Small"}
    assert len(network["model_sha256"]) == 64
    assert len(network["connections"]) == 8
    assert run("m.pt2", "--shape", "x=6x8")["macs"] == 3 * network["macs"]
    np.savez("in.npz", x=np.ones((4, 8)))
    assert run("m.pt2", "--inputs", "in.npz")["macs"] == 2 * network["macs"]
    assert "cannot be 2x9" in refusal("run", "m.pt2", "--shape", "x=2x9")
    Path("cut.pt2").write_bytes(Path("m.pt2").read_bytes()[:2000])
    assert "cut short" in refusal("run", "cut.pt2")


@pytest.mark.parametrize("make", [torch.jit.script, lambda module: torch.jit.trace(module, torch.rand(2, 8))])
def test_torchscript(make, capfd):
    make(Small().eval()).save("m.pt")
    assert macs_by_source(run("m.pt", "--dim", "batch=2")) == MACS
    assert not capfd.readouterr().err


def test_silero_takes_a_number_beside_its_tensor():
    network = run(package_file("silero-vad==6.3", "silero_vad/data/silero_vad.jit"), "--shape", "x=1x512")
    assert macs_by_source(network)["_model.encoder.0.reparam_conv"] == 128 * 4 * 129 * 3


def test_a_script_whose_runs_differ_is_placed_run_by_run():
    class Alternating(nn.Module):
        def __init__(self):
            super().__init__()
            self.odd, self.even, self.turn = nn.Tanh(), nn.Sigmoid(), 0

        def forward(self, x):
            self.turn += 1
            return self.odd(x) if self.turn % 2 == 1 else self.even(x)

    network = measure(torch.jit.script(Alternating()), inputs=torch.ones(3), runs=8)
    found = {(layer.module, layer.name) for layer in network.layers}
    assert found == {("odd", "aten::tanh"), ("even", "aten::sigmoid")}


def test_an_ambiguous_script_path_is_marked():
    class TwoLists(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.ModuleList([nn.Tanh()]), nn.ModuleList([nn.Tanh()])

        def forward(self, x):
            return self.b[0](self.a[0](x))

    (layer,) = measure(torch.jit.trace(TwoLists(), torch.ones(3)), inputs=torch.ones(3)).layers
    assert (layer.sources, layer.inferred) == (("a.0", "b.0"), True)


def test_a_pickled_module():
    torch.save(Small(), "m.pth")
    assert macs_by_source(run("m.pth", "--dim", "batch=2")) == MACS


def test_a_function():
    Path("widths_of_model.py").write_text("WIDTH = 3\n")
    Path("build.py").write_text(
        "import torch\nfrom widths_of_model import WIDTH\nprint('building')\n"
        "def model():\n    return torch.nn.Linear(WIDTH, 5), (torch.ones(2, WIDTH),)\n"
        "def broken():\n    return 1 / 0\n"
        "def wrong():\n    return 'a', 'b'\n"
    )
    assert run("build.py:model")["macs"] == 30
    assert Path("build.lsc").exists()
    assert run("build.py:model", "--shape", "input=4x3")["macs"] == 60
    assert "Use one of: model, broken, wrong" in refusal("run", "build.py:modle")
    assert "line 7: ZeroDivisionError" in refusal("run", "build.py:broken")
    assert "is a str, not a torch.nn.Module" in refusal("run", "build.py:wrong")
    assert "file.py:function" in refusal("run", "build.py")
    assert "no file absent.py" in refusal("run", "absent.py:model")


def test_files_that_hold_no_program():
    torch.save(Small().state_dict(), "weights.pt")
    torch.save({"model": Small(), "epoch": 3}, "checkpoint.ckpt")
    Path("text.pt").write_text("not a model")
    assert "state dict" in refusal("run", "weights.pt")
    assert "module under 'model'" in refusal("run", "checkpoint.ckpt")
    assert "cannot load text.pt" in refusal("run", "text.pt")
