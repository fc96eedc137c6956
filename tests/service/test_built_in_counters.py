import threading

import pytest

import layerscope as ls
from layerscope.errors import ModelError, UsageError
from layerscope.runtime.runtime import Runtime

from support.backends import Meter, ToyEngine, registry_of, totals
from support.models import onnx_model


def captured(path="a.lsc"):
    return totals(ls.load(path).summary())


def test_the_registry_registers_finds_lists_and_deregisters():
    a, b = Meter("a"), Meter("b")
    registry = registry_of(a, b)
    assert (list(registry), registry.get("b"), "a" in registry) == ([a, b], b, True)
    with pytest.raises(UsageError, match="'a' is registered already"):
        registry.register(Meter("a"))
    for unfit in (Meter, ls.Backend()):
        with pytest.raises(UsageError, match="an instance of Backend that has an 'id'"):
            registry.register(unfit)
    registry.deregister("a")
    registry.deregister("a")
    with pytest.raises(UsageError, match=r"no backend 'a'\. Choose from: b"):
        registry.get("a")


def test_they_are_arm_nns():
    with Runtime(registry=registry_of()) as runtime:
        counters = runtime.service.directory.counters
    assert [(each.uid, each.name, each.description, each.units) for each in counters] == [
        (0, "Network loads", "The number of networks loaded at runtime", "networks"),
        (1, "Network unloads", "The number of networks unloaded at runtime", "networks"),
        (2, "Backends registered", "The number of registered backends", "backends"),
        (3, "Backends unregistered", "The number of unregistered backends", "backends"),
        (4, "Inferences run", "The number of inferences run", "inferences"),
    ]
    details = {(each.category, each.kind, each.interpolation, each.multiplier) for each in counters}
    assert details == {("ArmNN_Runtime", "delta", "linear", 1.0)}


def test_loads_unloads_and_inferences_of_many_threads_are_counted():
    with ls.Runtime("a.lsc", registry=registry_of(ToyEngine()), period_ms=1) as runtime:
        runtime.load("first").unload()
        with pytest.raises(ModelError):
            runtime.load("broken")
        network = runtime.load("second")
        threads = [threading.Thread(target=lambda: [network.run(1) for _ in range(5000)]) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    summary = ls.load("a.lsc").summary()
    assert list(totals(summary).values()) == [2, 2, 1, 0, 40_000]
    assert summary.networks[1].inferences == 40_000


def test_backends_count_only_while_an_enabled_runtime_is_attached():
    registry = registry_of(Meter("a"), Meter("b"), Meter("gone"))
    registry.deregister("gone")
    with ls.Runtime("a.lsc", registry=registry), ls.Runtime("off.lsc", registry=registry, enabled=False):
        registry.register(Meter("c"))
        registry.deregister("a")
        registry.deregister("unknown")
    registry.register(late := Meter("late"))
    assert (captured()["Backends registered"], captured()["Backends unregistered"]) == (3, 1)
    assert captured("off.lsc") == {}
    assert late.told == []


def test_two_runtimes_do_not_disturb_each_other():
    registry = registry_of(ToyEngine())
    with ls.Runtime("a.lsc", registry=registry) as first:
        with ls.Runtime("b.lsc", registry=registry) as second:
            second.load("model").run(1)
            registry.register(Meter("both", counters=1))
        registry.register(Meter("first_only", counters=1))
        network = first.load("model")
        network.run(1)
        network.run(1)
    assert list(captured("a.lsc").values()) == [1, 1, 3, 0, 2]
    assert list(captured("b.lsc").values()) == [1, 1, 2, 0, 1]
    assert [each.name for each in ls.load("b.lsc").summary().counters[5:]] == ["both 0"]


def test_calibration_is_in_no_counter_and_the_system_is_sampled_by_default():
    summary = ls.run(onnx_model("squeezenet"), runs=2, warmup=1, threads=1).summary()
    counted = totals(summary)
    assert counted["Inferences run"] == summary.networks[0].inferences == 5
    assert counted["Network loads"] == counted["Network unloads"] == 1
    assert counted["CPU time"] > 0
