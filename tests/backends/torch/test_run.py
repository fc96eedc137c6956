"""Measuring modules, as `ls.run` does."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.errors import ModelError, UsageError

from support.torch_models import Small, measure, minilm, nn, resnet18, sources_of, torch


def named_connections(network):
    label = [f"{layer.sources[0]} {layer.name}" for layer in network.layers]
    return {(label[producer], label[consumer]) for producer, consumer in network.connections}


@pytest.mark.parametrize(("model", "macs"), [(resnet18, 1_814_073_344), (minilm, 344_604_672)])
def test_real_models(model, macs):
    module, inputs = model()
    network = measure(module, inputs=inputs, threads=1)
    paths = {path for path, _ in module.named_modules()}
    assert network.macs == macs
    assert sources_of(network) <= paths | {type(module).__name__}
    assert sum(layer.share for layer in network.layers if layer.sources) == pytest.approx(1)
    assert all(layer.macs is not None and not layer.inferred for layer in network.layers)
    weighted = {path for path, each in module.named_modules() if isinstance(each, nn.Conv2d | nn.Linear)}
    assert weighted <= {layer.module for layer in network.layers if layer.macs}
    assert network.unattributed_us > 0
    total = sum(layer.mean_us for layer in network.layers) + network.unattributed_us
    assert total == pytest.approx(network.profiled_us)


def test_operators_sit_under_their_module():
    network = measure(Small().eval(), inputs=torch.rand(2, 8))
    work = {(layer.module, layer.name): (layer.calls, layer.macs, layer.bytes) for layer in network.layers}
    assert work["blocks.1.0", "aten::addmm"] == (2, 2 * 16 * 16, 4 * (16 + 32 + 256 + 32))
    assert work["blocks.1.0", "aten::linear"] == (2, 0, 0)
    assert work["", "aten::add"] == (4, 0, 2 * 3 * 4 * 32)
    assert {layer.sources for layer in network.layers if layer.name == "aten::add"} == {("Small",)}


def test_connections_follow_tensors_through_residuals_and_views():
    assert named_connections(measure(Small().eval(), inputs=torch.rand(2, 8))) == {
        ("stem aten::addmm", "blocks.0.0 aten::addmm"),
        ("stem aten::addmm", "Small aten::add"),
        ("blocks.0.0 aten::addmm", "blocks.0.1 aten::clamp_min"),
        ("blocks.0.1 aten::clamp_min", "Small aten::add"),
        ("Small aten::add", "blocks.1.0 aten::addmm"),
        ("blocks.1.0 aten::addmm", "blocks.1.1 aten::clamp_min"),
        ("blocks.1.1 aten::clamp_min", "Small aten::add"),
        ("Small aten::add", "head aten::addmm"),
    }


def test_modules_roll_up():
    summary = ls.run(Small().eval(), inputs=torch.rand(2, 8), runs=2, warmup=1).summary()
    groups = summary.to_dict(by="module", depth=1)["networks"][0]["groups"]
    assert {group["name"]: group["macs"] for group in groups} == {
        "stem": 256, "blocks": 1024, "head": 128, "(top level)": 0,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("make", "shape", "macs"),
    [
        (lambda: nn.Conv1d(4, 6, 3, stride=2, dilation=2, groups=2), (2, 4, 21), 2 * 6 * 9 * 3 * 2),
        (lambda: nn.Conv2d(4, 4, 3, padding="same", groups=4).double(), (1, 4, 5, 6), 4 * 30 * 9),
        (lambda: nn.Conv3d(2, 3, 2), (1, 2, 3, 3, 3), 3 * 8 * 8 * 2),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, groups=2), (1, 4, 5, 5), 4 * 25 * 9 * 3),
        (lambda: nn.Linear(5, 7, bias=False), (2, 3, 5), 6 * 35),
        (lambda: nn.LSTM(4, 8, bidirectional=True), (5, 2, 4), 2 * 10 * 4 * 8 * 12),
        (lambda: nn.GRU(4, 8), (5, 2, 4), 10 * 3 * 8 * 12),
    ],
)
def test_macs(make, shape, macs):
    assert measure(make().eval(), inputs=np.ones(shape)).macs == macs


def test_an_unknown_operator_has_unknown_work():
    @torch.library.custom_op("layerscope_tests::mystery", mutates_args=())
    def mystery(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    class Custom(nn.Module):
        def forward(self, x):
            return mystery(x)

    macs = {layer.name: layer.macs for layer in measure(Custom(), inputs=torch.ones(2)).layers}
    assert macs["layerscope_tests::mystery"] is None
    assert macs["aten::add"] == 0


def test_the_fused_transformer_path_still_runs():
    module = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)).eval()
    network = measure(module, inputs=torch.rand(1, 5, 16))
    assert ("0", "aten::_transformer_encoder_layer_fwd") in {
        (each.module, each.name) for each in network.layers
    }
    assert network.macs == 5 * (4 * 16 * 16 + 2 * 16 * 32) + 2 * 5 * 5 * 16


def test_the_module_and_the_process_are_left_as_they_were(capfd):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4), nn.Dropout().eval())
            self.register_buffer("calls", torch.zeros(()))
            self.register_buffer("last", torch.zeros(3, 4))

        def forward(self, x):
            self.calls += 1
            self.last = self.body(x)

    def state():
        modules = [(each.training, sorted(vars(each))) for each in module.modules()]
        process = (torch.get_num_threads(), torch.is_grad_enabled(), nn.Module.__call__)
        return modules, process, torch.autograd.profiler.profile._prepare_trace

    module, x = Stateful(), -torch.ones(3, 4)
    before, weights = state(), copy.deepcopy(module.state_dict())
    network = measure(module, inputs=x, threads=torch.get_num_threads() + 1)
    assert state() == before
    torch.testing.assert_close(module.state_dict(), weights)
    assert (x == -1).all()
    assert "training mode" in network.notes[0]
    assert capfd.readouterr() == ("", "")


def test_a_part_in_training_mode_is_measured_in_evaluation_mode_and_put_back():
    class Merging(nn.Dropout):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    module = nn.Sequential(nn.BatchNorm1d(4), Merging()).eval()
    module[1].train()
    network = measure(module, inputs=torch.rand(3, 4))
    assert "aten::bernoulli_" not in {layer.name for layer in network.layers}
    assert "training mode" in network.notes[0]
    assert [each.training for each in module.modules()] == [False, False, True]
    assert not module[1].merged


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_a_buffer_is_put_back_in_the_memory_that_others_share(mode):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x + self.calls.add_(1)

    module = Counting()
    shared = module.state_dict()["calls"]
    measure(module, inputs=torch.ones(1), options={"mode": mode})
    assert shared.item() == 0
    assert module.calls.is_set_to(shared)


def test_a_release_without_a_private_function_is_refused_with_the_fix(monkeypatch):
    monkeypatch.delattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback")
    with pytest.raises(ModelError, match=r"has no torch\S+get_eval_frame_callback. Install torch=="):
        measure(Small(), inputs=torch.rand(2, 8))


def test_an_untested_release_that_crashes_in_a_trial_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    monkeypatch.setattr("layerscope.backends.torch.internals.try_internals", os.abort)
    with pytest.raises(ModelError, match=r"PyTorch 3.0.0 cannot be profiled.*crashed in a trial"):
        measure(Small(), inputs=torch.rand(2, 8))


def test_a_release_whose_profiler_differs_is_refused_and_the_module_is_put_back(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    monkeypatch.setattr(torch.autograd.profiler.profile, "_start_trace", lambda self, new: None)
    monkeypatch.setattr(torch.autograd.profiler.profile, "_prepare_trace", lambda self: None)
    module, call = Small(), nn.Module.__call__
    # The trial's own process has the real profiler, so the trial passes.
    with pytest.raises(ModelError, match=r"PyTorch 3.0.0 cannot be profiled.*differs.*Install torch=="):
        measure(module, inputs=torch.rand(2, 8))
    assert module.training
    assert nn.Module.__call__ is call


def operator_names(profile):
    return {event.name for event in profile.events()}


def test_a_running_profiler_of_the_users_keeps_its_events():
    with torch.profiler.profile() as theirs:
        network = measure(Small().eval(), inputs=torch.rand(2, 8))
        torch.ones(1).cos()
    assert {"aten::addmm", "aten::cos"} <= operator_names(theirs)
    assert not network.layers
    assert any("own torch.profiler" in note for note in network.notes)


def test_a_profiler_that_is_warming_up_is_left_alone():
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1)) as theirs:
        assert not measure(Small().eval(), inputs=torch.rand(2, 8)).layers
        theirs.step()
        torch.ones(1).cos()
    assert "aten::cos" in operator_names(theirs)


def test_a_profiler_inside_the_module_goes_first():
    class Inner(nn.Module):
        def forward(self, x):
            with torch.profiler.profile() as theirs:
                x.cos()
            assert "aten::cos" in operator_names(theirs)

    network = measure(nn.Sequential(Inner()), inputs=torch.ones(1))
    assert network.latency.count == 2
    assert not network.layers


def test_a_compiled_module_is_not_compiled_again():
    graphs = []

    def compiler(graph, example):
        graphs.append(graph)
        return graph.forward

    module = nn.Sequential(nn.Linear(8, 8), torch.compile(Small(), backend=compiler)).eval()
    network = measure(module, inputs=torch.rand(2, 8))
    assert len(graphs) == 1
    assert {layer.module for layer in network.layers if layer.macs} == {"0", "1"}
    assert any("compiled" in note for note in network.notes)


def test_inputs_are_guessed_from_the_first_layer():
    text = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 2)).eval()
    assert str(*measure(text).inputs) == "input 1x128 int64"
    assert str(*measure(text, dims={"sequence": 7}).inputs) == "input 1x7 int64"
    assert (
        str(*measure(nn.Conv2d(1, 1, 1).eval(), shapes={"input": (1, 4, 4)}).inputs) == "input 1x4x4 float32"
    )
    with pytest.raises(UsageError, match="--shape input="):
        ls.run(nn.ReLU())


def test_refusals_name_the_cause():
    with pytest.raises(ModelError, match=r"x 2x9.*cannot be multiplied"):
        ls.run(Small(), inputs=torch.rand(2, 9))
    with pytest.raises(ModelError, match="state dict"):
        ls.run(Small().state_dict())
    with pytest.raises(UsageError, match="only option is mode"):
        ls.run(Small(), options={"provider": "CUDA"})


def test_inference_mode_is_an_option():
    seen = set()
    module = nn.Identity()
    module.register_forward_hook(lambda *_: seen.add(torch.is_inference_mode_enabled()))
    measure(module, inputs=torch.ones(1), options={"mode": "inference_mode"})
    assert seen == {True}
