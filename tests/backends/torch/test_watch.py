"""Recording a program's own calls of modules."""

import gc
import sys
import threading
import weakref
from pathlib import Path

import pytest

import layerscope as ls

from support.command import cli_process
from support.needs import need_module
from support.torch_models import Small, nn, sources_of, torch

X = torch.rand(2, 8)
checkpoint = need_module("torch.utils.checkpoint").checkpoint


def networks():
    summary = ls.load("app.lsc").summary(warmup=0)
    assert not summary._figures.notes
    return summary.networks


def test_the_outermost_call_is_the_inference(capfd):
    module, call = Small().eval(), nn.Module.__call__
    expected = module(X)
    with ls.profile("app.lsc", layer_seconds=1000):
        outputs = [module(X) for _ in range(130)]
    (network,) = networks()
    assert (network.name, network.inferences, network.profiled_inferences) == ("Small", 130, 100)
    assert network.latency.count == 30
    assert network.macs == 1408
    assert {"stem", "blocks.1.1", "head"} <= sources_of(network)
    assert len(network.connections) == 8
    assert all(torch.equal(each, expected) and each.requires_grad for each in outputs)
    assert nn.Module.__call__ is call
    assert capfd.readouterr() == ("", "")


def test_errors_reach_the_program_and_modules_are_freed():
    with ls.profile("app.lsc"):
        module = Small()
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            module(torch.rand(2, 9))
        module(X)
        alive = weakref.ref(module)
        del module
        gc.collect()
        assert alive() is None
    (network,) = networks()
    assert (network.inferences, network.macs) == (1, 1408)


def test_modules_made_for_one_call_are_one_network():
    with ls.profile("app.lsc"):
        for _ in range(5):
            nn.Softmax(dim=0)(X)
    assert [(network.name, network.inferences) for network in networks()] == [("Softmax", 5)]


def test_threads_share_the_profiler():
    def serve():
        for _ in range(10):
            module(X)

    module = Small().eval()
    with ls.profile("app.lsc"):
        threads = [threading.Thread(target=serve) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    (network,) = networks()
    assert (network.inferences, network.macs) == (30, 1408)


def test_the_programs_own_profiler_works():
    module = Small().eval()
    with ls.profile("app.lsc"):
        module(X)
        with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1)) as theirs:
            module(X)
            theirs.step()
            module(X)
        module(X)
    assert [event.name for event in theirs.events()].count("aten::addmm") == 4
    (network,) = networks()
    assert (network.inferences, network.profiled_inferences) == (4, 2)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracing_exporting_and_compiling_work_and_are_no_inferences():
    graphs = []

    def compiler(graph, example):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    module = Small().eval()
    with ls.profile("app.lsc", layer_seconds=1000):
        made = [
            torch.jit.trace(module, X, check_trace=False),
            torch.export.export(module, (X,)).module(),
            torch.compile(module, backend=compiler, fullgraph=True),
        ]
        outputs = [each(X) for each in made for _ in range(3)]
    outputs.append(made[2](X))
    assert len(graphs) == 1
    assert all(torch.allclose(each, module(X)) for each in outputs)
    assert [(each.name, each.inferences, each.macs) for each in networks()] == [("Small", 3, 1408)] * 3
    assert all("blocks.1.0" in sources_of(each) for each in networks()[:2])
    assert networks()[2].profiled_inferences == 2


def test_a_run_on_fake_tensors_is_no_inference():
    module = Small().eval()
    with ls.profile("app.lsc"):
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
            module(torch.rand(64, 8))
        module(X)
    assert [(each.inferences, each.macs) for each in networks()] == [(1, 1408)]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoints_second_run_is_no_inference(reentrant):
    module = Small()
    with ls.profile("app.lsc"):
        checkpoint(module, X.clone().requires_grad_(), use_reentrant=reentrant).sum().backward()
    assert [each.inferences for each in networks()] == [1]


def test_a_release_without_a_private_function_is_left_alone(monkeypatch):
    monkeypatch.delattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback")
    module, call = Small().eval(), nn.Module.__call__
    with ls.profile("app.lsc"):
        assert nn.Module.__call__ is call
        assert module(X).shape == (2, 4)
    (note,) = ls.load("app.lsc").summary().to_dict()["notes"]
    assert "Install torch==" in note


def test_a_run_too_long_to_hold_is_only_timed(monkeypatch):
    monkeypatch.setattr("layerscope.backends.torch.watch.MAX_MODULE_CALLS", 3)
    module = Small().eval()
    with ls.profile("app.lsc"):
        outputs = [module(X) for _ in range(3)]
    (network,) = networks()
    assert torch.equal(outputs[0], module(X))
    assert (network.inferences, network.latency.count, network.layers) == (3, 2, [])
    assert "over 3 module calls" in network.notes[0]


def test_an_unmodified_program():
    Path("app.py").write_text(
        "import torch\nnet = torch.nn.Sequential(torch.nn.Linear(4, 2))\n"
        "for _ in range(5):\n    y = net(torch.ones(1, 4))\nprint(tuple(y.shape))\n"
    )
    result = cli_process("record", "-o", "app.lsc", "--", sys.executable, "app.py")
    assert result.stdout.startswith("(1, 2)\n"), result.stderr
    assert [(each.name, each.inferences, each.macs) for each in networks()] == [("Sequential", 5, 8)]


def test_the_profilers_own_work_is_not_the_self_time_of_the_programs_scope():
    module = Small().eval()
    with ls.profile("app.lsc", layer_runs=10):
        for _ in range(10):
            with ls.scope("infer"):
                module(X)
    scopes = {scope.name: scope for scope in ls.load("app.lsc").summary(warmup=0).scopes}
    infer, ours = scopes["infer"], scopes["layerscope: PyTorch's profiler"]
    assert ours.calls == 3 * 10  # It starts, stops and is read.
    assert infer.self_us <= infer.total_us - ours.total_us + 1
