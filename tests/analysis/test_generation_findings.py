"""Findings on language models and repeated blocks: each is raised, and has a near miss that is not."""

import numpy as np
import pytest

from layerscope import Capture
from layerscope.records.capture_data import build_capture
from layerscope.records.generation import STEPS
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, make_table

from support.timed_runs import timed_runs

BLOCK = {"attn/Concat": "Concat", "attn/Attention": "Attention", "mlp/MatMul": "MatMul"}
LAYERS = [
    *(Layer(name=f"/h.{block}/{name}", op=op) for block in range(4) for name, op in BLOCK.items()),
    Layer(name="/lm_head/MatMul", op="MatMul"),
]
MS = 1_000_000


def findings(*, concat=0.01, head=1, gap=0.1, weights=1e6, batch=1, logits=1, cached=True, prefill=4):
    """Six requests of 40 and 30 tokens. Times are a decode step's milliseconds, and a prefill's multiple."""
    items, now = [Network(name="lm", layers=tuple(LAYERS), warmup=0)], 0
    for number in range(180):
        made = number % 30
        times = np.array([concat, 0.2, 2] * 4 + [head]) * MS * (1 if made else prefill)
        span, is_profiled = {"start": now, "duration": times.sum()}, number // 30 % 2
        sizes = {"past": 39 + made if made else 0, "context": 40 + made, "sequences": batch}
        sizes |= {"length": 1 if made and cached else 40 + made, "logits": 1 if made else logits}
        items += [
            make_table(INFERENCES, **span, number=number, profiled=is_profiled),
            make_table(STEPS, **span, **sizes, inference=number, cache_bytes=1000, copies_cache=cached),
        ]
        if is_profiled:
            work = np.array([0, 10, weights] * 4 + [weights])
            calls = {"start": now + np.cumsum(times) - times, "duration": times, "layer": np.arange(13)}
            items.append(make_table(EXECUTIONS, **calls, inference=number, macs=work, bytes=4 * work))
        now += int(times.sum() + gap * MS)
    return {each.id: each for each in Capture(build_capture("layerscope", items)).summary().findings}


def test_a_healthy_decoder_has_no_finding():
    assert findings() == {}


@pytest.mark.parametrize(
    ("id", "phase", "raised", "near_miss", "evidence"),
    [
        ("weight-traffic", "decode", {"weights": 1e7}, {"weights": 1e7, "batch": 8}, "200 MB, at 20.3 GB/s"),
        ("weight-traffic", "decode", {"weights": 1e7}, {"weights": 1e7, "prefill": 38}, "10 times as fast"),
        ("output-head", "decode", {"head": 12}, {"head": 3}, "12.0 ms for 1.00 MMAC"),
        ("prompt-logits", "prefill", {"logits": 40}, {"logits": 40, "head": 0.1}, "about 40 positions"),
        ("no-cache", "decode", {"cached": False}, {}, "41 to 69 positions"),
        ("cache-copied", "decode", {"concat": 0.5}, {"concat": 0.1}, "Concatenating takes 2.00 ms"),
        ("token-outside-model", "decode", {"gap": 5}, {"gap": 2}, "5.00 ms of 14.8 ms"),
    ],
)
def test_a_finding_gives_its_evidence(id, phase, raised, near_miss, evidence):
    found = findings(**raised)
    assert (found[id].shape_group, evidence in found[id].evidence) == (phase, True), found[id]
    assert id not in findings(**near_miss)


def test_the_output_head_is_not_also_called_a_dominant_layer():
    assert "dominant-layer" not in findings(head=12)


def test_a_block_that_is_always_slow_is_pointed_out_and_one_that_stalls_is_not():
    times = np.tile([1e5, 2e5, 2e6] * 4 + [1e6], (20, 1))
    stalled, slow = times.copy(), times.copy()
    stalled[::2, 8] *= 9
    slow[:, 8] *= 3
    found = [
        {each.id: each for each in Capture(timed_runs(LAYERS, table, warmup=0)).summary().findings}
        for table in (stalled, slow)
    ]
    assert "slow-block" not in found[0]
    assert found[1]["slow-block"].message.startswith("Block 2 takes 2.74 times")
    assert found[1]["slow-block"].layers == ("/h.2/mlp/MatMul",)
