"""The tutorial's script and commands work in order."""

import shlex
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from layerscope.cli import main

from support.manual import blocks, commands
from support.models import hub_file, onnx_model
from support.needs import ROOT, need_module
from support.onnx_graphs import node, save_model, value, weights

TUTORIAL = ROOT / "docs/tutorial.md"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
VOCABULARY = 30522
SHORT = {"run": ["--runs", "5"], "tune": ["--seconds", "3"], "diff": ["--seconds", "1"]}


def tiny_encoder(path):
    """Has MiniLM's inputs, and takes a fraction of the time to load and quantise."""
    nodes = [
        node("Gather", "table input_ids", "embedded"),
        node("MatMul", "embedded first", "hidden", "/layer.0/dense"),
        node("MatMul", "hidden second", "last_hidden_state", "/layer.1/dense"),
    ]
    constants = {"table": weights(VOCABULARY, 16), "first": weights(16, 64), "second": weights(64, 16)}
    inputs = [value(name, ["batch_size", "sequence_length"], np.int64) for name in INPUTS]
    output = value("last_hidden_state", ["batch_size", "sequence_length", 16])
    save_model(nodes, inputs, [output], constants, path)


def test_the_tutorial_works_in_order():
    need_module("onnxruntime")
    need_module("tokenizers")
    real_model = onnx_model("minilm")
    hub_file("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    (prepare,) = blocks(TUTORIAL, "python")
    exec(prepare, {})
    assert Path("minilm.onnx").stat().st_size == real_model.stat().st_size

    tiny_encoder("minilm.onnx")
    for line in commands(TUTORIAL):
        _, name, *arguments = shlex.split(line, comments=True)
        result = CliRunner().invoke(main, [name, *arguments, *SHORT.get(name, [])], catch_exceptions=False)
        # Whether a gate on time fails depends on the machine.
        is_timed_gate = "--fail-above" in arguments or "--budget" in arguments
        assert result.exit_code in ((0, 1) if is_timed_gate else (0,)), f"{line}\n{result.output}"

    assert "/layer.0/dense" in Path("report.html").read_text(encoding="utf-8")
    assert "last\\_hidden\\_state" in Path("diff.md").read_text(encoding="utf-8")
