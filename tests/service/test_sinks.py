import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import tracemalloc

import numpy as np
import psutil
import pytest

import layerscope as ls
from layerscope.api.readers import read_profile
from layerscope.errors import OutputError, UsageError
from layerscope.records.definitions import Label, Loss
from layerscope.records.network import Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, SCOPES, make_table
from layerscope.runtime.runtime import Runtime
from layerscope.service import service as service_module
from layerscope.service.messages import MAX_QUEUED_BYTES, NetworkUnloaded, TimelineStarted

from support.backends import Listener, Memory, ToyEngine, eventually, registry_of
from support.needs import ROOT, need_program


def scopes(count):
    return make_table(SCOPES, start=np.arange(count), duration=1)


def toy_runtime(*capture, **options):
    return Runtime(*capture, registry=registry_of(ToyEngine()), **options)


def run_python(code, *before):
    prelude = (
        "import os, numpy as np, layerscope as ls\n"
        "from layerscope.runtime.runtime import Runtime\n"
        "from support.backends import *\n"
    )
    command = [*before, sys.executable, "-c", prelude + textwrap.dedent(code)]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert result.returncode == 0, result.stderr
    return result


def test_rows_and_samples_reach_the_file_while_it_is_open(tmp_path):
    with toy_runtime("a.lsc") as runtime:
        runtime.load("model").run(1)
        eventually(
            lambda: len((so_far := read_profile(tmp_path / "a.lsc")).inferences) and len(so_far.samples)
        )
        assert not ls.load("a.lsc").summary().complete
    assert ls.load("a.lsc").summary().complete


def test_what_does_not_fit_is_counted_and_definitions_are_kept():
    sink, table = Memory(), scopes(100_000)
    sink.open.clear()
    with toy_runtime(sinks=[sink], counters=False) as runtime:
        eventually(lambda: sink.held)
        for number in range(50):
            runtime.service.emit(table)
            runtime.service.emit(Label(id=number, text=str(number)))
        sink.open.set()
    capture = sink.capture
    assert len(capture.scopes) + capture.lost_events == 5_000_000
    assert MAX_QUEUED_BYTES <= capture.scopes.nbytes <= MAX_QUEUED_BYTES + table.nbytes
    assert [label.text for label in capture.labels] == list(map(str, range(50)))


def test_a_source_is_polled_until_the_very_end_and_a_faulty_one_is_dropped(caplog):
    sink, waiting = Memory(), []
    with toy_runtime(sinks=[sink]) as runtime:
        runtime.service.add_source(lambda: 1 / 0)
        runtime.service.add_source(lambda: [waiting.pop() for _ in range(len(waiting))])
        waiting.append(scopes(3))
        eventually(lambda: not waiting)
        waiting.append(scopes(4))
    assert (len(sink.capture.scopes), sink.capture.complete, len(caplog.records)) == (7, False, 1)


@pytest.mark.parametrize("method", ["write", "close"])
def test_a_faulty_sink_does_not_cost_the_others(method, caplog):
    bad, good = Memory(), Memory()
    setattr(bad, method, lambda *items: 1 / 0)
    with toy_runtime(sinks=[bad, good]) as runtime:
        runtime.service.emit(scopes(3))
    assert (len(good.capture.scopes), len(caplog.records)) == (3, 1)


def test_a_stuck_peer_holds_up_neither_the_file_nor_the_end(monkeypatch, tmp_path):
    stuck, release = Listener(), threading.Event()
    stuck.write = lambda messages: release.wait() and stuck.messages.extend(messages)
    rows = make_table(INFERENCES, number=np.arange(100_000))
    with toy_runtime("a.lsc") as runtime:
        runtime.service.attach(stuck).set_timeline(True)
        for _ in range(12):
            runtime.service.emit(rows)
            runtime.service.flush()
        assert len(read_profile(tmp_path / "a.lsc").inferences) == 1_200_000
        monkeypatch.setattr(service_module, "SHUTDOWN_SECONDS", 0.5)
    release.set()
    eventually(lambda: stuck.closed)
    lost = sum(loss.events for loss in stuck.of(Loss))
    assert 0 < lost == 1_200_000 - sum(map(len, stuck.of(np.ndarray)))


def test_a_stuck_sink_cannot_hold_up_the_end(monkeypatch, caplog):
    sink = Memory()
    sink.open.clear()
    with toy_runtime(sinks=[sink]):
        monkeypatch.setattr(service_module, "SHUTDOWN_SECONDS", 0.1)
    assert "could not be finished in time" in caplog.text
    sink.open.set()


def test_a_network_described_after_unloading_is_not_a_new_one_to_a_peer():
    early, late = Listener(), Listener()
    with toy_runtime("a.lsc") as runtime:
        runtime.service.attach(early).set_timeline(True)
        network = runtime.load("model")
        network.run(1)
        network.unload()
        runtime.service.flush()
        network.log.add_note("Measured afterwards.")
        runtime.service.flush()
        runtime.service.attach(late).set_timeline(True)
    assert [type(each) for each in early.messages if isinstance(each, Network | NetworkUnloaded)][-2:] == [
        Network, NetworkUnloaded,
    ]  # fmt: skip
    assert not late.of(Network)
    assert "Measured afterwards." in ls.load("a.lsc").summary().networks[0].notes


@pytest.mark.parametrize("model", ["model", "one-shot"])
def test_a_late_peer_gets_the_loaded_networks_and_then_layers_only_while_it_asks(model):
    listener = Listener()
    with toy_runtime("a.lsc") as runtime:
        runtime.load("unloaded").unload()
        network = runtime.load(model)
        network.run(1)
        runtime.service.flush()
        link = runtime.service.attach(listener)
        link.set_timeline(True)
        assert network.run(1) == 3
        eventually(lambda: any(table.dtype == EXECUTIONS for table in listener.of(np.ndarray)))
        link.set_timeline(False)
        network.run(1)
        runtime.service.flush()
        link.set_timeline(True)
    assert [type(each) for each in listener.messages[1:]] == [
        TimelineStarted, Network, np.ndarray, np.ndarray, TimelineStarted, Network, NetworkUnloaded,
    ]  # fmt: skip
    assert {each.id for each in listener.of(Network)} == {listener.messages[-1].network} == {1}
    summary = ls.load("a.lsc").summary(warmup=0).networks[1]
    assert (summary.inferences, summary.profiled_inferences) == (3, 1)


def test_memory_stays_flat():
    with toy_runtime("a.lsc", period_ms=1) as runtime:

        def work():
            for _ in range(300):
                network = runtime.load("model")
                network.run(1)
                network.unload()
                runtime.service.emit(scopes(1000))
            runtime.service.flush()
            runtime.service.flush()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            first, _, last = work(), work(), work()
        finally:
            tracemalloc.stop()
    assert last - first < 100_000


def test_a_full_device_gives_one_warning_and_the_program_goes_on(caplog):
    with toy_runtime("/dev/full") as runtime:
        assert runtime.load("model").run(1) == 3
    [warning] = caplog.messages
    assert "/dev/full: No space left on device" in warning
    assert isinstance(runtime.write_error, OutputError)


FILL = """
    from layerscope.records.tables import SCOPES, make_table
    with Runtime(PATH, registry=registry_of(), counters=False) as runtime:
        for seed in range(40):
            starts = np.random.default_rng(seed).integers(1 << 60, size=1000)
            runtime.service.emit(make_table(SCOPES, start=starts))
            runtime.service.flush()
    print("went on")
"""


def test_a_disk_that_fills_up_still_accounts_for_every_event(tmp_path):
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=128k tmpfs small && "$@" && cp small/* .'
    private_mounts = [need_program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*private_mounts, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no private mounts")
    result = run_python(FILL.replace("PATH", "'small/a.lsc'"), *private_mounts, "sh", "-c", script, "sh")
    assert result.stdout == "went on\n"
    [warning] = result.stderr.splitlines()
    assert "No space left on device" in warning
    capture = read_profile(tmp_path / "a.lsc")
    assert 0 < len(capture.scopes) == 40_000 - capture.lost_events < 40_000
    assert str(ls.load("a.lsc").summary()).startswith(f"{capture.lost_events:,} events lost")


def test_a_limit_on_file_size_leaves_an_incomplete_capture(tmp_path):
    limit = "\n    import resource\n    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    result = run_python(limit + FILL.replace("PATH", "'a.lsc'"))
    assert (result.stdout, len(result.stderr.splitlines())) == ("went on\n", 1)
    capture = read_profile(tmp_path / "a.lsc")
    assert len(capture.scopes) > 0
    assert not capture.complete


def test_a_bad_path_is_refused():
    with pytest.raises(OutputError, match="its folder does not exist"):
        ls.Runtime("missing/a.lsc")


def test_a_forked_child_leaves_its_parents_capture_alone_and_may_join_it():
    run_python("""
        with Runtime("a.lsc", registry=registry_of(ToyEngine())) as runtime:
            network = runtime.load("model")
            network.run(1)
            if not (child := os.fork()):
                network.run(1)
                runtime.close()
                with Runtime("a.lsc", join=True, registry=runtime.registry) as own:
                    own.load("model").run(1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            assert not ls.load("a.lsc").summary().complete
            network.run(1)
    """)
    summary = ls.load("a.lsc").summary()
    assert summary.complete
    assert sorted(network.inferences for network in summary.networks) == [1, 2]


def test_the_program_sees_no_thread_or_signal_handler_and_no_descriptor_leaks():
    def visible():
        return threading.enumerate(), [signal.getsignal(number) for number in signal.valid_signals()]

    before, descriptors = visible(), psutil.Process().num_fds()
    with Runtime("a.lsc") as runtime:
        runtime.service.flush()
        assert visible() == before
    assert psutil.Process().num_fds() <= descriptors
    runtime.close()
    with pytest.raises(UsageError, match="closed"):
        runtime.load("model.onnx")


def test_a_name_that_is_not_unicode_is_stored_escaped():
    with toy_runtime("a.lsc") as runtime:
        runtime.service.add_network(Network(name=os.fsdecode(b"caf\xe9"), settings={"a": "\udcff"}))
    summary = ls.load("a.lsc").summary()
    assert (summary.complete, summary.networks[0].name) == (True, "caf?")


def test_a_program_that_closes_every_descriptor_keeps_its_files_and_its_profile():
    result = run_python("""
        from layerscope.backends.system import SystemBackend
        registry = registry_of(SystemBackend(), ToyEngine())
        with Runtime("a.lsc", registry=registry, period_ms=1e6) as runtime:
            runtime.service.flush()
            os.closerange(3, 100)
            own = [os.open("own", os.O_RDWR | os.O_CREAT) for _ in range(20)]
            runtime.load("model").run(1)
            runtime.service.flush()
            ballast = b"x" * 100_000_000
        assert all(os.fstat(each).st_size == 0 for each in own)
    """)
    summary = ls.load("a.lsc").summary()
    assert (result.stderr, summary.complete, summary.networks[0].inferences) == ("", True, 1)
    assert next(each for each in summary.counters if each.name == "Resident memory").max > 100e6


def test_joining_a_capture_that_is_not_there_says_so():
    with pytest.raises(OutputError, match=r"no capture missing\.lsc to add to"):
        ls.Runtime("missing.lsc", join=True, registry=registry_of())
