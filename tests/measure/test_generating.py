"""`run` on language models."""

import json
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.runtime.decoder import prompt_for
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.loading import load_executable

from support import decoders
from support.command import cli_json, refusal
from support.needs import need_module

SIZES = ("--prompt-tokens", 20, "--new-tokens", 12, "--runs", 2, "--threads", 1)


def model_for(form):
    need_module({"genai": "onnxruntime_genai", "hugging_face": "transformers"}.get(form, "onnxruntime"))
    if form == "hugging_face":
        decoders.tiny_llama().save_pretrained("llama-0.1")
        return Path("llama-0.1")
    folder = decoders.onnx_decoder("tiny", capacity=64 if form == "fixed" else None)
    return folder if form == "genai" else folder / "model.onnx"


@pytest.mark.parametrize("form", ["growing", "fixed", "genai", "hugging_face"])
def test_each_form_of_model_generates_and_does_the_work_that_its_config_implies(form):
    summary = cli_json("run", model_for(form), *SIZES, "--warmup", 1)
    (found,) = summary["generation"]
    assert (found["requests"], found["prompt_tokens"], found["generated_tokens"]) == (5, 100, 60)
    assert (found["first_token"]["count"], found["per_token"]["count"], found["notes"]) == (2, 22, [])
    matrices = 3 if form == "hugging_face" else 2
    expected = decoders.decode_macs(26, feed_forward_matrices=matrices)
    assert found["macs_per_token"] == pytest.approx(expected, rel=0.001)
    positions = {"fixed": 64, "genai": 32}.get(form, 31)
    assert found["by_context"][-1]["cache_bytes"] == decoders.cache_bytes(positions)
    assert all(group["layers"] and group["latency"] for group in summary["networks"][0]["shape_groups"])


@pytest.mark.parametrize("form", ["growing", "fixed", "genai", "hugging_face"])
def test_a_carried_cache_gives_the_logits_of_the_whole_text_however_often_a_step_is_run(form):
    executable = load_executable(ls.BackendRegistry.installed(), model_for(form), threads=1)
    decoder = executable.decoder(request := InputRequest(prompt_tokens=9, new_tokens=1))
    prompt = prompt_for(decoder, request)[0]

    def logits(bound):
        executable.prepare(bound)
        return decoder.last_logits(bound, executable.run(bound))

    first = decoder.begin(prompt[:, :-1], 12)
    step = decoder.advance(first, executable.run(first), prompt[:, -1:])
    whole = logits(decoder.begin(prompt, 12))
    for _ in range(3):
        np.testing.assert_allclose(logits(step), whole, atol=1e-4)
    executable.close()


def test_a_decoder_generates_by_default_unless_its_lengths_are_given():
    model = model_for("growing")
    (found,) = cli_json("run", model, "--runs", 1, "--dim", "batch_size=2")["generation"]
    assert (found["request_list"][-1]["prompt_tokens"], found["request_list"][-1]["generated_tokens"]) == (
        256,
        64,
    )
    lengths = "sequence_length=1,past_sequence_length=7,total_sequence_length=8,kv_cache_dim=16"
    assert cli_json("run", model, "--runs", 1, "--dim", lengths)["generation"] == []


def test_only_the_missing_dimension_is_asked_for():
    model = decoders.onnx_decoder("bare", config=False) / "model.onnx"
    message = refusal("run", model)
    assert (message.count("--dim"), "--dim kv_cache_dim=N" in message) == (1, True)
    assert cli_json("run", model, *SIZES, "--dim", "kv_cache_dim=16")["generation"]
    config = {"hidden_size": decoders.WIDTH, "num_attention_heads": decoders.HEADS}
    Path("bare/config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert cli_json("run", "bare", *SIZES)["generation"]


def test_what_cannot_generate_is_refused_with_the_reason():
    assert "context of 64" in refusal("run", model_for("fixed"), "--prompt-tokens", 60, "--new-tokens", 5)
    assert "--shape" in refusal("run", "tiny/model.onnx", "--new-tokens", 5, "--shape", "input_ids=1x4")
    plain = need_module("onnxruntime.datasets").get_example("mul_1.onnx")
    assert "not a decoder" in refusal("run", plain, "--new-tokens", 5)
    Path("tiny/genai_config.json").write_text("{")
    assert "genai_config.json" in refusal("run", "tiny")


def test_a_folders_own_code_runs_only_when_asked_for(monkeypatch, tmp_path):
    folder = model_for("hugging_face")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    (folder / "own.py").write_text(
        "from transformers import LlamaForCausalLM\nopen('ran', 'w').close()\n"
        "class OwnForCausalLM(LlamaForCausalLM): pass\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {
        "architectures": ["OwnForCausalLM"],
        "auto_map": {"AutoModelForCausalLM": "own.OwnForCausalLM"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    assert "trust_remote_code=true" in refusal("run", folder)
    assert not Path("ran").exists()
    assert cli_json("run", folder, *SIZES, "--option", "trust_remote_code=true")["generation"]
    assert Path("ran").exists()


def test_a_diff_has_a_verdict_for_each_phase_and_its_gate_names_roles():
    a, b = model_for("genai"), decoders.onnx_decoder("wide", feed_forward=8192) / "model.onnx"
    result = ls.diff(a, b, prompt_tokens=20, new_tokens=5, threads=1, seconds=2, fail_above="5%")
    assert [(each.phase, each.weight, each.verdict, each.gate.outcome) for each in result.shape_groups] == [
        ("prefill", 0.2, "slower", "failed"),
        ("decode", 0.8, "slower", "failed"),
    ]
    assert all("layers.*/mlp" in each.roles[0].name for each in result.shape_groups)
    assert all("layers.*" in name for name in result.gate.layers)
    assert [each.name for each in result.outputs.outputs] == ["logits"]
    assert all(text in result.render(width=200) for text in ("Prefill", "Decode", "layers.*/mlp/down_proj"))
    assert "Prefill" not in result.render(phase="decode")
    assert "layers.*/mlp" in result.render("html")


def test_saved_generation_is_compared_phase_by_phase():
    models = model_for("growing"), decoders.onnx_decoder("wide", feed_forward=8192) / "model.onnx"
    a, b = (ls.run(each, prompt_tokens=20, new_tokens=5, runs=12, threads=1) for each in models)
    groups = ls.diff(a, b).shape_groups
    assert [(each.name, each.ratio > 1, "mlp" in each.roles[0].name) for each in groups] == [
        ("prefill", True, True),
        ("decode", True, True),
    ]
