"""llama.cpp's own programs, on a tiny model."""

import dataclasses
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import layerscope as ls
from layerscope.analysis.summarise import summarise
from layerscope.attach.native.channel import EVENT, GRAPH_TENSOR, SEQUENCE
from layerscope.attach.native.ggml_graph import read_graph
from layerscope.attach.native.ggml_layers import GgmlLayers
from layerscope.attach.native.ggml_spans import CPU_END, CPU_START, GRAPH_END, GRAPH_START, NODE_END
from layerscope.attach.native.llama_steps import Sequences
from layerscope.records.network import Network
from layerscope.service.network_log import NetworkLog

from support.command import cli, command_line
from support.native import TINY, compile_c, engine_file, linking, quantised

BLOCKS, WIDTH, _, HIDDEN, VOCABULARY = TINY.values()
WEIGHT_MACS = BLOCKS * (4 * WIDTH * WIDTH + 3 * WIDTH * HIDDEN) + WIDTH * VOCABULARY


def bench(model, *options):
    return (
        engine_file("bin/llama-bench"),
        "-m",
        model,
        "-t",
        1,
        "-p",
        16,
        "-n",
        20,
        "-r",
        2,
        "-o",
        "json",
        *options,
    )


def phase(network, name):
    (group,) = (each for each in network["shape_groups"] if each["phase"] == name)
    return group


def layers_of(group):
    return {each["name"]: each for each in group["layers"] if each["calls"]}


@pytest.mark.parametrize("threads", [1, 2])
def test_llama_bench_gives_each_nodes_operator_weight_and_work(record, q8, threads):
    recorded = record(*bench(q8)[:4], threads, *bench(q8)[5:])
    network = recorded.network
    assert (network["name"], network["engine"], network["threads"]) == ("q8_0", "llama.cpp", threads)
    prefill, decode = phase(network, "prefill"), phase(network, "decode")
    # Each test has a warm-up: a whole prompt, or one token.
    assert (prefill["inferences"], decode["inferences"]) == (3, 41)
    layers = layers_of(decode)
    down = layers["blk.1.ffn_down"]
    assert (down["op"], down["backend"], down["macs"]) == ("MUL_MAT", "CPU", WIDTH * HIDDEN)
    assert down["parameters"] == {"weight": "blk.1.ffn_down.weight", "weight_type": "Q8_0"}
    # Q8_0 stores 32 weights in 34 bytes. The input and the output are float32.
    assert down["bytes"] == WIDTH * HIDDEN * 34 / 32 + 4 * (WIDTH + HIDDEN)
    assert sum(each["macs"] for each in layers.values() if each["parameters"]) == WEIGHT_MACS
    assert layers_of(prefill)["blk.1.ffn_down"]["macs"] == 16 * WIDTH * HIDDEN
    assert len(layers["blk.1.ffn_norm"]["sources"]) == 2, "the norm and its scaling are still fused"
    assert network["connections"]
    assert "fuse MUL_MAT" not in recorded.text


def test_times_lie_within_llama_benchs_own_and_layers_within_their_step(record, q8):
    recorded = record(*bench(q8), runs=1000)
    data = recorded.capture._data
    prompts, answers = (each["samples_ns"] for each in json.loads(recorded.out))
    durations = data.inferences["duration"]
    assert np.all(durations[1:3] <= prompts)
    assert np.all(durations[4:].reshape(2, 20).sum(axis=1) <= answers)
    assert set(data.executions["inference"]) == set(data.inferences["number"])
    for step in data.inferences:
        calls = data.executions[data.executions["inference"] == step["number"]]
        edges = np.column_stack([calls["start"], calls["start"] + calls["duration"]]).ravel()
        assert np.all(np.diff([step["start"], *edges, step["start"] + step["duration"]]) >= 0)


def test_products_that_go_through_blas_keep_their_work(record, q8):
    prefill = phase(record(*bench(q8)[:5], "-p", 64, "-n", 2, "-r", 1).network, "prefill")
    with_weights = [each for each in layers_of(prefill).values() if each["parameters"]]
    # After the last block's attention, only the last position is needed.
    last_only = 3 * WIDTH * HIDDEN + WIDTH * VOCABULARY
    assert sum(each["macs"] for each in with_weights) == 64 * (WEIGHT_MACS - last_only) + last_only
    assert {each["backend"] for each in with_weights} == {"CPU"}


def test_the_generated_text_is_the_same(record, q8):
    # Not llama-completion, which can exit before its logging thread has printed everything.
    command = [engine_file("bin/llama-simple"), "-m", q8, "-n", "12", "Hello"]
    alone = subprocess.run(command, capture_output=True).stdout
    recorded = record("sh", "-c", '"$@" > text', "sh", *command, runs=100)
    assert (recorded.status, Path("text").read_bytes()) == (0, alone)
    assert recorded.network["layers"]


def test_the_generator_gives_exact_counts(record, q8):
    command = [engine_file("bin/llama-completion"), "-m", q8, "-t", 1, "-p", "Hello", "-n", 12, "-no-cnv"]
    recorded = record(*command, "--ignore-eos", "--grammar", "root ::= [a-z]+", "-fa", "on")
    (generation,) = recorded.summary["generation"]
    prompt = 1 + len("▁Hello".encode())  # The start token, and a token for each byte.
    assert [generation[each] for each in ("requests", "prompt_tokens", "generated_tokens")] == [1, prompt, 12]
    assert generation["first_token"]["count"] == 1
    assert "FLASH_ATTN_EXT" in {each["op"] for each in recorded.network["layers"]}


class SocketFileConnection(HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(60)
        self.sock.connect("server.sock")


def ask_server(path, body=None):
    connection = SocketFileConnection("localhost")
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())
    except (FileNotFoundError, ConnectionRefusedError):
        return {}
    finally:
        connection.close()


def test_the_server_with_requests_at_once_and_a_cached_prompt(q8):
    server = [engine_file("bin/llama-server"), "-m", q8, "-t", 1, "-np", 2, "--host", "server.sock"]
    process = subprocess.Popen(
        command_line("record", "-o", "app.lsc", "--", *server), stderr=subprocess.DEVNULL
    )
    try:
        while ask_server("/health").get("status") != "ok":
            assert process.poll() is None
            time.sleep(0.05)

        def complete(prompt):
            body = {"prompt": prompt, "n_predict": 30, "ignore_eos": True, "grammar": "root ::= [a-z]+"}
            return ask_server("/completion", body)["timings"]

        with ThreadPoolExecutor(2) as pool:
            timings = list(pool.map(complete, ["One question", "And now another question"]))
        timings.append(complete("One question"))
    finally:
        process.terminate()
        status = process.wait(60)
    assert status == 0
    (generation,) = ls.load("app.lsc").summary().to_dict()["generation"]
    assert sorted(
        (each["prompt_tokens"], each["generated_tokens"]) for each in generation["request_list"]
    ) == sorted((each["prompt_n"], each["predicted_n"]) for each in timings)


def test_diff_of_two_quantisations_is_explained_by_role(record, q8):
    record(*bench(q8), output="q8.lsc")
    record(*bench(quantised(q8.with_name("tiny.gguf"), "Q4_0")), output="q4.lsc")
    assert "blk.*.ffn_down" in cli("diff", "q8.lsc", "q4.lsc", "--top", 100).stdout


def test_a_profiled_step_counts_for_the_rates_only_if_it_is_long_beside_the_profiling(record, q8):
    data = record(*bench(q8), runs=1000).capture._data
    (network,) = data.networks

    def notes(most_profiling_ns):
        changed = dataclasses.replace(data, networks=(replace(network, most_profiling_ns=most_profiling_ns),))
        return " ".join(summarise(changed).generation[0].notes)

    assert 0 < network.most_profiling_ns < 1e6
    assert "under the layer profiler" in notes(10**12)
    assert "under the layer profiler" not in notes(1)


def test_rejected_drafts_keep_a_request_and_a_shared_prefix_starts_a_new_one():
    sequences = Sequences()
    batches = [(10, 1, 10), (4, 4, 14), (4, 4, 16), (1, 1, 14), (1, 1, 10), (1, 1, 11)]
    steps = [step for each in batches for step in sequences.steps(np.array([(0, *each)], SEQUENCE))]
    assert [each.stated_phase.name[0] for each in steps] == list("PDDDPD")
    assert [each.stream - steps[0].stream for each in steps] == [0, 0, 0, 0, 1, 1]


def test_work_on_another_device_is_one_labelled_span_until_the_program_has_waited():
    tensors = np.zeros(4, GRAPH_TENSOR)
    tensors["address"], tensors["sources"][1:, 0] = [100, 101, 102, 103], [100, 101, 102]
    tensors["dimensions"], tensors["row_bytes"], tensors["type"] = (8, 1, 1, 1), 32, "f32"
    tensors["name"], tensors["op"] = ["input", "embd", "first", "last"], ["NONE", "SCALE", "SILU", "SCALE"]
    tensors["backend"] = ["", "CPU", "CUDA0", "CUDA0"]
    happened = [GRAPH_START, CPU_START, 101, NODE_END, CPU_END, GRAPH_END]
    events = np.array([(what, 10 * at) for at, what in enumerate(happened)], EVENT)

    class Log(NetworkLog):
        def add_note(self, text):
            self.describe(notes=(text,))

    log = Log(Network(name="model"), lambda item: None)
    calls = GgmlLayers(log).calls(read_graph(tensors.tobytes()), events, 1, device_end=500)
    assert calls[["start", "duration"]].tolist() == [(20, 20), (40, 460)]
    assert [(each.name, each.op, each.backend) for each in log.network.layers] == [
        ("embd", "SCALE", "CPU"),
        ("offloaded to CUDA0", "OFFLOADED", "CUDA0"),
    ]
    assert log.network.layers[1].sources == ("first", "last")
    assert "shown as one span" in log.network.notes[0]


ABORTING = """
#include <llama.h>
#include <stdio.h>

static int calls, limit;

static bool should_abort(void *data) { return ++calls == limit; }
static void quiet(enum ggml_log_level level, const char *text, void *data) {}

int main(int count, char **arguments) {
    llama_log_set(quiet, NULL);
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_threads = parameters.n_threads_batch = 1;
    parameters.abort_callback = should_abort;
    struct llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    struct llama_context *context = llama_init_from_model(model, parameters);
    for (llama_token token = 1; token < 5; token++) {
        calls = 0, limit = token == 2 ? 10 : 0;
        int status = llama_decode(context, llama_batch_get_one(&token, 1));
        printf("status %d after %d calls\\n", status, calls);
    }
}
"""


def test_the_programs_abort_callback_is_called_as_often_and_still_aborts(record_unharmed, q8):
    Path("app.c").write_text(ABORTING)
    app = compile_c("app", "app.c", f"-I{engine_file('include')}", *linking("llama"))
    recorded = record_unharmed(app, q8, runs=10)
    assert "status 2 after 10 calls" in recorded.out
    assert recorded.network["inferences"] == 3
    assert set(np.bincount(recorded.capture._data.executions["layer"])) == {3}


def test_prompts_alone_are_prefill(record, q8):
    network = record(*bench(q8)[:5], "-p", 8, "-n", 0, "-r", 2).network
    assert [(each["phase"], each["inferences"]) for each in network["shape_groups"]] == [("prefill", 3)]
