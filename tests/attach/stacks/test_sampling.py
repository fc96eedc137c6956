"""Stack sampling of real threads and processes. Times are compared with the program's own clock."""

import json
import sys
import threading
import time

import pytest

import layerscope as ls

from support.command import cli, refusal
from support.needs import need_module
from support.onnx_graphs import small_cnn
from support.programs import record_program, run_program

RATE = 500


@pytest.fixture(params=["c", "portable"])
def sampler(request, monkeypatch):
    if request.param == "c":
        need_module("layerscope.attach.stacks._native")
    monkeypatch.setenv("LAYERSCOPE_PURE_PYTHON", "1" if request.param == "portable" else "")
    return request.param


def spin(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def größe():
    spin(0.5)


def hold_the_gil():
    sum(range(20_000_000))
    # The portable sampler queues for the GIL with our other threads, and must get its turn in here.
    until = time.perf_counter() + 0.1
    while time.perf_counter() < until:
        pass


def nap():
    time.sleep(0.5)


def by_name(summary):
    return {each.name: each for each in summary.functions}


def test_functions_agree_with_the_clock_and_idle_threads_come_last(sampler):
    done, clock = threading.Event(), {}

    def idle():
        done.wait()

    (thread := threading.Thread(target=idle)).start()
    with ls.profile("a.lsc", stack_rate=RATE) as profile:
        for stage in (größe, hold_the_gil, nap):
            began = time.perf_counter()
            stage()
            clock[stage.__name__] = (time.perf_counter() - began) * 1e6
    done.set()
    thread.join()

    summary = profile.capture.summary()
    functions, slack = by_name(summary), 0.1 * sum(clock.values())
    for name, own_us in clock.items():
        assert functions[name].total_us + functions[name].waiting_us == pytest.approx(own_us, abs=slack)
    assert functions["nap"].waiting_us > 5 * functions["nap"].total_us
    assert {each.name for each in summary.functions[:2]} == {"spin", "hold_the_gil"}
    assert (functions["spin"].file, functions["spin"].line) == (__file__, spin.__code__.co_firstlineno)
    assert functions["idle"].waiting_us > clock["nap"]
    assert summary.time_split.waiting[0].name == "nap"
    assert summary.time_split.took_gil == (sampler == "portable")
    assert "layerscope" not in {each.origin for each in summary.functions}


def test_a_generator_is_never_seen_without_its_caller(sampler):
    with ls.profile("a.lsc", stack_rate=1000) as profile:
        sum(number for number in range(10_000_000))
    assert "<genexpr>" not in {each.name for each in profile.capture.summary().call_tree}


def test_a_pause_and_a_rate_of_zero_take_no_samples(sampler):
    with ls.profile("a.lsc", stack_rate=RATE) as profile:
        profile.pause()
        größe()
        profile.resume()
        nap()
    assert {"größe", "nap"} & set(by_name(profile.capture.summary())) == {"nap"}
    with ls.profile("b.lsc", stack_rate=0) as profile:
        spin(0.05)
    assert (profile.capture.summary().functions, profile.capture.summary().time_split) == ([], None)


def test_a_nested_profile_holds_only_its_own_block():
    with ls.profile("outer.lsc", stack_rate=RATE):
        größe()
        with ls.profile("inner.lsc") as inner:
            nap()
    assert {"größe", "nap"} & set(by_name(inner.capture.summary())) == {"nap"}


@pytest.mark.parametrize("rate", ["-1", "0.5", "1001", "nan"])
def test_a_bad_rate_is_refused(rate):
    assert "from 1 to 1000, or 0" in refusal("record", "--stack-rate", rate, "--", sys.executable, "-V")
    with pytest.raises(ls.LayerscopeError, match="from 1 to 1000, or 0"):
        ls.profile("a.lsc", stack_rate=float(rate))


def test_one_tree_leads_from_the_handler_to_a_layer():
    need_module("onnxruntime")
    small_cnn(batch=16)
    result = record_program(
        """
        import json, time, numpy as np, onnxruntime
        (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
        session = onnxruntime.InferenceSession("model.onnx", options)
        (image,) = session.get_inputs()
        feed, clock = {image.name: np.ones(image.shape, np.float32)}, {"prepare": 0, "predict": 0}
        def prepare():
            until = time.perf_counter() + 3 * clock["predict"] - clock["prepare"]
            while time.perf_counter() < until: pass
        def predict():
            until = time.perf_counter() + 0.02
            while time.perf_counter() < until: session.run(None, feed)
        def handle_request():
            for stage in (predict, prepare):
                began = time.perf_counter()
                stage()
                clock[stage.__name__] += time.perf_counter() - began
        for _ in range(25): handle_request()
        print(json.dumps(clock))
        """,
        *("--stack-rate", RATE, "--layer-runs", 10),
    )
    summary, clock = ls.load("app.lsc").summary(), json.loads(result.stdout)
    names = [(each.depth, each.name) for each in summary.call_tree]
    at = names.index((2, "predict"))
    assert names[1] == (1, "handle_request")
    assert [(each.depth, each.kind) for each in summary.call_tree[at + 1 : at + 3]] == [
        (3, "model"),
        (4, "layer"),
    ]
    assert by_name(summary)["prepare"].total_us == pytest.approx(clock["prepare"] * 1e6, rel=0.2)
    (finding,) = (each for each in summary.findings if each.id == "outside-models")
    assert finding.evidence.startswith("prepare (app.py:7) takes")
    assert result.stderr.index("Where the time goes") < result.stderr.index("Latency")


def test_forked_workers_with_no_model_are_sampled(sampler):
    record_program(
        """
        import multiprocessing, time
        def crunch():
            while time.process_time() < 0.4: pass
        (worker := multiprocessing.get_context("fork").Process(target=crunch)).start()
        worker.join()
        """
    )
    summary = ls.load("app.lsc").summary()
    assert summary.complete
    assert summary.functions[0].name == "crunch"


def test_churning_threads_code_and_deep_stacks_do_no_harm(sampler):
    run_program(
        """
        import sys, threading, time, layerscope as ls
        sys.setrecursionlimit(5000)
        def dive(depth):
            if depth: return dive(depth - 1)
            until = time.perf_counter() + 0.1  # Long enough for the portable sampler to get the GIL.
            while time.perf_counter() < until: pass
        def churn(n): exec(f"def made_{n}(): dive({n * 37 % 3000})\\nmade_{n}()", globals())
        with ls.profile("app.lsc", stack_rate=1000):
            for first in range(0, 64, 8):
                threads = [threading.Thread(target=churn, args=[first + each]) for each in range(8)]
                [each.start() for each in threads], [each.join() for each in threads]
        """
    )
    summary = ls.load("app.lsc").summary()
    assert summary.complete
    assert by_name(summary)["dive"].total_us > 0
    assert "dive" in cli("report", "app.lsc").stdout


@pytest.mark.parametrize("address", [8, 2**63, 2**64 - 8, 2**64 - 1])
def test_a_frame_that_points_anywhere_does_not_crash_the_program(address):
    """A stale frame can hold any bytes. Here a local variable is passed off as the calling frame."""
    need_module("layerscope.attach.stacks._native")
    run_program(
        f"""
        import sys, time, types
        from layerscope.attach.stacks import _native, native
        def sample(stale):
            frame = native._words(_native.peek(native._interpreter_frame(sys._getframe())))
            layout = native._find_layout()._replace(frame_previous=frame.index(id(stale)) * 8)
            _native.reset(types.CodeType, layout)
            assert _native.start(1_000_000)
            time.sleep(0.2)
            _native.stop()
        sample(({address}).to_bytes(8, sys.byteorder) * 64)
        """
    )
