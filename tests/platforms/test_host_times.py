"""With no GPU at hand, PyTorch's meta device and a renamed provider stand in for one."""

from pathlib import Path

import layerscope as ls

from support.command import cli
from support.engine_models import planted_onnx
from support.needs import need_module


def test_a_torch_module_that_is_partly_on_a_device_is_warned_of():
    torch = need_module("torch")

    class Split(torch.nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).to("meta"))

    module = Split(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4, device="meta"))
    with ls.profile("a.lsc"):
        module(torch.ones(1, 4))
    assert "only the host's" in " ".join(cli("report", "a.lsc").stdout.split())
    assert "only the host's" in " ".join(ls.run(module[1], runs=2).summary().networks[0].notes)


def test_an_onnx_session_on_a_gpu_is_warned_of(monkeypatch):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(need_module("onnxruntime").InferenceSession, "get_providers", lambda _: providers)
    assert "its time on the host" in " ".join(cli("run", planted_onnx(Path()), "--runs", 2).stdout.split())
