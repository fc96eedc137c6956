"""Each rule fires on a capture that has its fault, and on no near miss."""

import numpy as np
import pytest

import layerscope as ls
from layerscope.records import system_counters as system
from layerscope.records.definitions import CounterKind, Loss, Machine
from layerscope.records.network import Averages, LayerAverage, Network, Tensor

from support.command import cli, cli_json
from support.staged import (
    capture_of,
    correlated_noise,
    counter,
    inserted,
    layer,
    shaped,
    staged,
    staged_items,
)

CONVS = [layer(f"conv{i}") for i in range(5)]
EVEN = [200] * 5


def findings(capture):
    return {each.id: each for each in capture.summary().findings}


def only(capture, id):
    found = findings(capture)
    assert list(found) == [id]
    assert found[id].evidence
    assert found[id].next_step
    return found[id]


def with_latency(plain_us, extra=(), **how):
    return staged(CONVS, np.full(5, np.median(plain_us) / 5), runs=10, plain_us=plain_us, extra=extra, **how)


def test_a_healthy_model_has_none():
    assert not findings(staged(CONVS, EVEN))


def test_a_network_that_never_ran_has_none():
    assert not findings(capture_of(Network(name="idle", layers=tuple(CONVS))))


def test_a_dominant_layer():
    finding = only(staged(CONVS, [100, 100, 600, 100, 100]), "dominant-layer")
    assert finding.layers == ("conv2",)
    assert "60.0%" in finding.message
    assert not findings(staged(CONVS, [450, 400, 50, 50, 50]))


def test_a_dominant_operator_that_is_not_meant_to_dominate():
    layers = CONVS + [layer(f"erf{i}", "Erf") for i in range(5)]
    assert "Erf takes 50.0%" in only(staged(layers, [100] * 10), "dominant-op").message
    assert not findings(staged(layers, [100] * 5 + [20] * 5))


def test_a_finding_gives_the_position_of_every_layer_even_where_names_repeat():
    finding = only(staged(CONVS + [layer("erf", "Erf")] * 12, [100] * 17), "dominant-op")
    assert (len(finding.layers), sorted(finding.positions)) == (10, list(range(5, 17)))


@pytest.mark.parametrize(("op", "advice"), [("ReorderInput", "layout"), ("QuantizeLinear", "quantise")])
def test_glue(op, advice):
    layers = CONVS + [inserted(f"glue{i}", op, f"conv{i}") for i in range(2)]
    finding = only(staged(layers, [*EVEN, 200, 200]), "glue")
    assert finding.layers == ("glue0", "glue1")
    assert advice in finding.next_step
    assert not findings(staged(layers, [*EVEN, 50, 50]))


@pytest.mark.parametrize(
    ("fast", "slow"),
    [("CUDAExecutionProvider", "CPUExecutionProvider"), ("XNNPACK", "builtin"), ("CpuAcc", "CpuRef")],
)
def test_fall_back_to_the_cpu(fast, slow):
    layers = [layer(f"conv{i}", backend=slow if i == 4 else fast) for i in range(5)]
    finding = only(staged(layers, EVEN), "cpu-fallback")
    assert finding.layers == ("conv4",)
    assert f"from {fast} to {slow}" in finding.message
    assert not findings(staged(layers, [200, 200, 200, 200, 10]))


def test_fall_back_of_the_whole_model():
    layers = [layer(f"conv{i}", backend="CPUExecutionProvider") for i in range(5)]
    assert "from CUDA" in only(staged(layers, EVEN, settings={"provider": "CUDA"}), "cpu-fallback").message
    assert not findings(staged(layers, EVEN, settings={"provider": "CPU"}))


def test_switches_between_backends():
    def placed(backends):
        layers = [
            layer(f"conv{i}", backend={"G": "GPU", "c": "CPU"}[each]) for i, each in enumerate(backends)
        ]
        return staged(layers, [{"G": 200, "c": 10}[each] for each in backends])

    assert only(placed("GcGcGcG"), "backend-switches").layers == ("conv1", "conv3", "conv5")
    assert not findings(placed("GGGGccc"))


@pytest.mark.parametrize(("bytes", "advice"), [(1e6, "memory"), (1e3, "channel")])
def test_a_heavy_layer_far_below_the_rate_of_others(bytes, advice):
    finding = only(staged(CONVS, EVEN, macs=[1e7, 1e7, 1e6, 1e7, 1e7], bytes=bytes), "low-mac-rate")
    assert finding.layers == ("conv2",)
    assert "5.00 GMAC/s, where others reach 50.0" in finding.evidence
    assert advice in finding.next_step
    assert not findings(staged(CONVS, EVEN, macs=[1e7, 1e7, 5e6, 1e7, 1e7]))


def test_a_layer_that_is_slow_only_while_it_waits_for_a_core_is_not_blamed():
    times = np.tile(EVEN, (20, 1))
    times[np.arange(20) % 4 > 0, 2] += 4000
    assert not findings(staged(CONVS, times, macs=1e7))


def test_a_few_preempted_runs_say_nothing_of_rates():
    times, macs = np.tile(EVEN, (3, 1)), [1e7, 1e7, 1e6, 1e7, 1e7]
    only(staged(CONVS, times, macs=macs, plain_us=[]), "low-mac-rate")
    assert not findings(staged(CONVS, times, macs=macs, plain_us=[], extra=preempted(times)))


def test_means_from_a_busy_machine_blame_no_layer():
    times = np.tile(EVEN, (40, 1))
    times[::2, 2] += 8000
    network, runs, _ = staged_items(CONVS, times, plain_us=[])
    layers = tuple(LayerAverage(mean_ns=each * 1000) for each in times.mean(axis=0).tolist())
    items = network, runs, Averages(layers=layers, inferences=40, inference_ns=5e6)
    assert "dominant-layer" in findings(capture_of(*items))
    assert not findings(capture_of(*items, *preempted(times)))


def test_many_tiny_layers():
    tiny = [layer(f"add{i}", "Add") for i in range(200)]
    assert (
        "200 calls per run average 1.00 µs"
        in only(staged(CONVS + tiny, [40] * 5 + [1] * 200), "tiny-layers").evidence
    )
    assert not findings(staged(CONVS + tiny, EVEN + [1] * 200))


def test_a_slow_cold_start():
    assert (
        "first run takes 400 ms"
        in only(with_latency([400_000] + [1000] * 20, warmup=1), "cold-start").evidence
    )
    assert "Load the model once" in only(with_latency([1000] * 20, load_ns=8 * 10**9), "cold-start").next_step
    assert not findings(with_latency([8000] + [1000] * 20, warmup=1, load_ns=10**8))


def test_a_step_in_latency():
    finding = only(with_latency([1000] * 300 + [2500] * 300), "latency-step")
    assert "up about 300 ms" in finding.message
    assert "1.00 ms to 2.50 ms" in finding.evidence


def test_a_drift_in_latency():
    assert "up" in only(with_latency(np.linspace(1000, 2200, 600)), "latency-drift").message


def test_a_small_step_counts_only_if_the_clock_or_the_heat_explains_it():
    times = [1000] * 300 + [1200] * 300
    clock = counter(0, system.CPU_FREQUENCY, [2.4e9] * 45 + [2e9] * 55, sum(times))
    heat = counter(1, f"{system.TEMPERATURE} cpu", np.linspace(50, 90, 100), sum(times))
    evidence = only(with_latency(times, clock + heat), "latency-step").evidence
    assert "2.40 GHz to 2.00 GHz" in evidence
    assert "°C" in evidence
    assert not findings(with_latency(times, counter(0, system.CPU_FREQUENCY, [2.4e9] * 100, sum(times))))


def test_a_disturbance_that_passes_is_no_step():
    assert not findings(with_latency([1000] * 300 + [1700] * 200 + [1000] * 100))


def test_a_noisy_machine_raises_nothing():
    for seed in range(30):
        random = np.random.default_rng(seed)
        busy = correlated_noise(random, 1500, 1.0, 0.98) > 0.3
        assert not findings(
            with_latency(1000 * np.exp(random.normal(0, 0.05, 1500)) * np.where(busy, 1.5, 1))
        )


def preempted(times):
    return counter(0, system.INVOLUNTARY_SWITCHES, [5] * 50, times.sum(), CounterKind.DELTA)


def test_a_long_tail_names_the_layer_that_makes_it():
    times = np.tile(EVEN, (200, 1))
    times[::10, 3] += 4000
    finding = only(staged(CONVS, times, extra=preempted(times)), "long-tail")
    assert finding.layers == ("conv3",)
    assert "10.0% of runs" in finding.message


def test_a_tail_that_preemption_explains_is_not_the_models():
    times = np.tile(EVEN, (200, 1))
    times[np.arange(0, 200, 10), np.arange(20) % 5] += 4000
    assert only(staged(CONVS, times), "long-tail").layers == ()
    assert not findings(staged(CONVS, times, extra=preempted(times)))


def test_one_slow_run_is_no_tail():
    assert not findings(with_latency([1000] * 50 + [90_000] + [1000] * 50))


def test_more_threads_than_cores():
    finding = only(staged(CONVS, EVEN, threads=8, extra=[Machine(cores=2)]), "too-many-threads")
    assert "--threads 8,2" in finding.next_step
    assert not findings(staged(CONVS, EVEN, threads=2, extra=[Machine(cores=2)]))
    assert not findings(staged(CONVS, EVEN, threads=8))


def test_more_threads_than_a_containers_quota():
    machine = Machine(cores=64, cpu_quota=2.5)
    finding = only(staged(CONVS, EVEN, threads=32, extra=[machine]), "too-many-threads")
    assert "2.5 of 64 cores" in finding.evidence
    assert "--threads 32,2" in finding.next_step
    assert not findings(staged(CONVS, EVEN, threads=2, extra=[machine]))


def with_memory(megabytes, seconds=10):
    memory = counter(0, system.RESIDENT_MEMORY, np.asarray(megabytes) * 1e6, seconds * 1e6)
    return with_latency([1000] * 1000 * seconds, memory)


def test_memory_that_keeps_growing():
    assert "20.0 MB a second" in only(with_memory(np.linspace(100, 300, 100)), "memory-growth").evidence
    assert not findings(with_memory(np.linspace(100, 300, 100), seconds=1))


@pytest.mark.parametrize(
    "megabytes",
    [[100] * 50 + [400] * 50, np.minimum(np.linspace(100, 900, 100), 400), list(range(100, 300, 20)) * 10],
    ids=["step", "plateau", "saw"],
)
def test_memory_that_settles_or_is_freed(megabytes):
    assert not findings(with_memory(megabytes))


def test_memory_that_the_profiler_holds_is_no_leak():
    memory = counter(0, system.RESIDENT_MEMORY, np.linspace(100e6, 160e6, 100), 5e6)
    assert not findings(staged(CONVS, EVEN, runs=5000, plain_us=[], extra=memory))


def test_high_overhead():
    assert "2.5 times" in only(staged(CONVS, EVEN, plain_us=[400] * 40), "profiler-overhead").message
    assert not findings(staged(CONVS, EVEN, plain_us=[900] * 40))
    assert not findings(staged(CONVS, [1000] * 5, plain_us=[3000] * 40))


def test_much_unattributed_time():
    assert "50.0%" in only(staged(CONVS, EVEN, outside_us=1000, plain_us=[]), "unattributed-time").message
    assert not findings(staged(CONVS, EVEN, outside_us=100, plain_us=[]))


def test_one_long_pause_is_not_unattributed_time():
    network, runs, calls = staged_items(CONVS, EVEN, plain_us=[])
    runs["duration"][-1] += 10**9
    assert not findings(capture_of(network, runs, calls))


def on_two_cores(load, own_cores, switches=5, threads=1):
    """The plain runs take 40 ms, and are sampled every 4 ms."""
    extra = [
        *counter(0, system.CPU_TIME, [4000 * own_cores] * 11, 40_000, CounterKind.DELTA),
        *counter(1, system.INVOLUNTARY_SWITCHES, [switches] * 11, 40_000, CounterKind.DELTA),
        *counter(2, system.CORE_LOAD, [load] * 11, 40_000, core=0),
        *counter(3, system.CORE_LOAD, [load] * 11, 40_000, core=1),
    ]
    return staged(CONVS, EVEN, extra=extra, threads=threads)


def test_other_programs_take_the_cores():
    assert "1.5 of 2 cores and this program 0.5" in only(on_two_cores(100, 0.5), "busy-machine").evidence
    only(on_two_cores(100, 1, threads=2), "busy-machine")


def test_a_comparison_warns_of_a_busy_side():
    diff = ls.diff(on_two_cores(100, 1), on_two_cores(100, 0.5))
    (warning,) = diff.warnings
    assert warning.startswith("Other programs kept the cores busy while B was recorded")
    assert f'role="alert">{warning}<' in diff.render("html")


def test_a_program_with_the_cores_that_it_wants_is_left_alone():
    assert not findings(on_two_cores(100, 1))
    assert not findings(on_two_cores(100, 2, threads=2))
    assert not findings(on_two_cores(25, 0.5))
    assert not findings(on_two_cores(100, 0.5, switches=0))


def test_a_profilers_own_writes_are_not_unattributed_time():
    assert not findings(staged(CONVS, [8] * 5, outside_us=50, plain_us=[], engine="armnn"))


@pytest.mark.parametrize("engine", ["torch", "armnn", "tensorrt"])
def test_only_pytorch_is_told_to_look_at_python(engine):
    found = only(staged(CONVS, EVEN, outside_us=1000, plain_us=[], engine=engine), "unattributed-time")
    assert ("Python" in found.next_step) == (engine == "torch")


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_a_slow_reference_kernel_calls_for_another_backend(backend):
    layers = [layer(name, backend=backend) for name in "abc"]
    found = only(staged(layers, [100, 900, 100]), "dominant-layer")
    assert ("CpuAcc" in found.next_step) == (backend == "CpuRef")


def test_lost_events():
    lost = Loss(events=7, reason="the buffer was full")
    assert "buffer was full" in only(staged(CONVS, EVEN, extra=[lost]), "lost-events").evidence


def test_at_most_five_ranked_by_the_time_at_stake():
    slowest = [700, 900, 650, 2000, 800, 5000, 1200]
    items = [
        item
        for id, time in enumerate(slowest)
        for item in staged_items(CONVS, [time, 10, 10, 10, 10], id=id, name=f"net{time}")
    ]
    found = capture_of(*items).summary().findings
    assert [each.network for each in found] == ["net5000", "net2000", "net1200", "net900", "net800"]
    assert found[0].message.startswith("net5000: conv0")


def test_they_end_the_report():
    staged(CONVS, [100, 100, 600, 100, 100]).save("a.lsc")
    assert "conv2 (Conv) takes 60.0%" in cli("report", "a.lsc").stdout.partition("Findings")[2]
    assert cli_json("report", "a.lsc")["findings"][0].keys() >= {
        "id",
        "message",
        "evidence",
        "next_step",
        "layers",
    }


def test_a_model_that_several_workers_load_is_advised_on_once():
    items = [item for id in range(3) for item in staged_items(CONVS, [100, 100, 600 + id, 100, 100], id=id)]
    assert [each.network for each in capture_of(*items).summary().findings] == ["net#3"]


def test_a_network_that_takes_next_to_no_time_gets_no_advice():
    loss = staged_items(CONVS, [1, 1, 12, 1, 1], id=1, name="loss")
    assert not findings(staged(CONVS, EVEN, extra=loss))


def test_a_view_moves_no_data():
    layers = [*CONVS, *(layer(f"turn{i}", "aten::t") for i in range(3))]
    assert "glue" in findings(staged(layers, [200] * 8, bytes=1e3))
    assert not findings(staged(layers, [200] * 8, bytes=[1e3] * 5 + [0] * 3))


@pytest.mark.parametrize(("second", "leaks"), [("net", True), ("other", False)])
def test_loading_another_model_is_no_leak(second, leaks):
    memory = counter(0, system.RESIDENT_MEMORY, np.linspace(100e6, 300e6, 100), 10e6)
    network, runs, calls = staged_items(CONVS, EVEN, id=1, name=second)
    for table in (runs, calls):
        table["start"] += 9_900_000_000
    assert ("memory-growth" in findings(staged(CONVS, EVEN, extra=[*memory, network, runs, calls]))) == leaks


def with_shapes(lengths, layer_us=lambda lengths: [20.0 * lengths] * 5, **how):
    profiled = np.flatnonzero(np.random.default_rng(0).random(len(lengths)) < 0.1)
    return capture_of(*shaped(lengths, profiled, layer_us, layers=CONVS, **how))


RANDOM_LENGTHS = np.random.default_rng(0).integers(5, 501, 3000)


@pytest.mark.parametrize(
    "lengths",
    [
        [16] * 300 + [96] * 300,
        [500] + [5] * 300,
        [16, 16, 16, 16, 400] * 100,
        RANDOM_LENGTHS,
        np.sort(RANDOM_LENGTHS),
        np.sort(RANDOM_LENGTHS)[::-1],
    ],
    ids=["step", "large first", "some large", "random", "growing", "shrinking"],
)
def test_a_change_of_shape_is_no_step_tail_or_cold_start(lengths):
    assert not findings(with_shapes(lengths))


def test_a_step_is_found_among_many_shapes_and_told_once():
    finding = only(with_shapes(RANDOM_LENGTHS, scale=np.repeat([1, 1.6], 1500)), "latency-step")
    assert finding.message.startswith(f"At {finding.shape_group}: Latency steps up")


def test_a_tail_is_found_in_the_shape_that_has_it():
    scale = np.where((np.arange(600) % 10 == 4), 4, 1)
    assert only(with_shapes([16, 96] * 300, scale=scale), "long-tail").shape_group == "1x16"


def test_a_late_shapes_slow_first_run_is_a_cold_start_without_the_loading():
    scale = np.where(np.arange(600) == 300, 50, 1)
    finding = only(with_shapes([16] * 300 + [96] * 300, scale=scale, load_ns=10**8), "cold-start")
    assert finding.shape_group == "1x96"
    assert finding.evidence == "The first run takes 480 ms, and a later one 9.60 ms."


def test_a_layer_that_dominates_only_on_large_inputs():
    capture = with_shapes([10, 400] * 200, lambda lengths: [20.0 * lengths] * 4 + [0.8 * lengths**2])
    finding = only(capture, "dominant-layer")
    assert finding.message == "At 1x400: conv4 (Conv) takes 80.0% of the layer time."
    assert "It takes 128 ms for 128 MMAC" in finding.evidence


def test_memory_that_grows_with_the_inputs_is_no_leak():
    memory = counter(0, system.RESIDENT_MEMORY, np.linspace(100e6, 300e6, 100), 100 * RANDOM_LENGTHS.sum())
    assert not findings(with_shapes(np.sort(RANDOM_LENGTHS), extra=memory))
    only(
        with_shapes(
            RANDOM_LENGTHS[:1000],
            extra=counter(
                0, system.RESIDENT_MEMORY, np.linspace(1e8, 3e8, 2000), 100 * RANDOM_LENGTHS[:1000].sum()
            ),
        ),
        "memory-growth",
    )


def test_memory_that_grows_only_during_our_own_work_is_no_leak():
    *definitions, runs, calls = shaped([10] * 10_000, [0], lambda lengths: [20.0 * lengths] * 5, layers=CONVS)
    runs["profiled"] = slowed = np.arange(10_000) % 1000 < 300
    memory = counter(0, system.RESIDENT_MEMORY, 100e6 + 1e6 * np.cumsum(slowed[::10]), 10e6)
    assert not findings(capture_of(*definitions, runs, calls, *memory))
    runs["profiled"][1:] = False
    only(capture_of(*definitions, runs, calls, *memory), "memory-growth")


def typed(name, op, *dtypes):
    return layer(name, op, inputs=tuple(Tensor(dtype=each) for each in dtypes))


CONVERSIONS = [typed("q", "QuantizeLinear", "float32"), typed("dq", "DequantizeLinear", "uint8")]


def test_a_partly_quantised_model_is_told_which_layers_are_in_float():
    in_float = [typed(f"float{i}", "Conv", "float32", "float32") for i in range(20)]
    integer = [typed(f"int{i}", "QLinearConv", "uint8", "float32") for i in range(33)]
    finding = only(staged(in_float + integer + CONVERSIONS, [100] * 53 + [1000] * 2), "float-layers")
    assert "20 of 53 convolutions still run in float" in finding.message
    assert finding.layers == tuple(each.name for each in in_float)
    assert all(name in finding.evidence for name in finding.layers)
    assert not findings(staged(integer + CONVERSIONS, [100] * 35))


def test_a_quantised_model_is_not_told_to_quantise():
    layers = [typed(f"int{i}", "QLinearConv", "uint8") for i in range(3)] + [
        *CONVERSIONS,
        layer("erf", "Erf"),
    ]
    times = [100, 100, 100, 100, 100, 20]
    assert "already quantised" in only(staged(layers, times), "glue").next_step
    assert "back to float for Erf" in only(staged(layers, times, connections=((4, 5),)), "glue").next_step
    assert "quantise" not in only(staged(layers[:3], [900, 100, 100]), "dominant-layer").next_step


def test_dynamic_quantisation_leaves_products_of_activations_in_float():
    layers = [typed(f"int{i}", "MatMulIntegerToFloat", "uint8", "int8") for i in range(3)]
    layers += [
        typed("scores", "MatMul", "float32", "float32"),
        typed("q", "DynamicQuantizeLinear", "float32"),
    ]
    assert not findings(staged(layers, [100, 100, 100, 100, 20]))
    assert "quantise statically" in only(staged(layers, [100] * 4 + [150]), "glue").next_step


def test_pytorchs_dynamically_quantised_linear_is_a_matrix_product():
    layers = [typed(f"fc{i}", "quantized::linear_dynamic", "float32") for i in range(4)]
    assert not findings(staged([*layers, layer("relu", "aten::relu")], [100] * 5))
