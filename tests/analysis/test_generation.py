"""Requests, phases and token times, from steps whose times the test chooses."""

import csv
import io

import numpy as np
import pytest

from layerscope import Capture, load
from layerscope.errors import UsageError
from layerscope.records.capture_data import build_capture
from layerscope.records.generation import ACTIVITIES, REQUESTS, STEPS, Activity, StatedPhase
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, make_table

MS = 1_000_000
LAYERS = [
    *(
        Layer(name=f"/layers.{block}/{name}", op=op)
        for block in range(2)
        for name, op in (("attn/Attention", "Attention"), ("mlp/MatMul", "MatMul"))
    ),
    Layer(name="/lm_head/MatMul", op="MatMul"),
]


class Script:
    """A program on one clock. A pass takes 1 ms for each position, and at least 2 ms."""

    def __init__(self):
        self.now, self.runs = 0, 0
        self.items = [Network(name="lm", layers=tuple(LAYERS), warmup=0)]

    def step(self, past, length=1, *, context=None, track=0, profiled=False, gap=MS // 2, **columns):
        context, duration = context or past + length, max(length, 2) * MS * (3 if profiled else 1)
        span = {"start": self.now, "duration": duration, "track": track}
        columns = {"sequences": 1, "past": past, "length": length, "context": context} | columns
        self.items += [
            make_table(INFERENCES, **span, number=self.runs, profiled=profiled),
            make_table(STEPS, **span, inference=self.runs, **columns),
        ]
        if profiled:
            macs = np.array([10 * context, 1000, 10 * context, 1000, 5000]) * length
            starts = self.now + np.arange(5) * duration // 5
            self.items.append(
                make_table(
                    EXECUTIONS,
                    start=starts,
                    duration=duration // 5,
                    track=track,
                    layer=np.arange(5),
                    inference=self.runs,
                    macs=macs,
                    bytes=4 * macs,
                )
            )
        self.now, self.runs = self.now + duration + gap, self.runs + 1

    def request(self, prompt, new, profiled=(), **columns):
        for at in range(new):
            self.step(prompt + at - 1 if at else 0, 1 if at else prompt, profiled=at in profiled, **columns)

    def spend(self, activity, time, stream=1):
        self.items.append(
            make_table(ACTIVITIES, start=self.now, duration=time, stream=stream, activity=activity)
        )
        self.now += time

    @property
    def capture(self):
        return Capture(build_capture("layerscope", self.items))

    @property
    def generation(self):
        (generation,) = self.capture.summary().generation
        return generation


def counts(generation):
    return [(each.prompt_tokens, each.generated_tokens) for each in generation.request_list]


def test_a_loop_gives_requests_token_times_and_rates():
    script = Script()
    script.request(20, 5)
    script.request(40, 7)
    found = script.generation
    assert (found.requests, found.prompt_tokens, found.generated_tokens) == (2, 60, 12)
    assert (found.first_token.min_us, found.first_token.max_us) == (20_000, 40_000)
    assert (found.per_token.median_us, found.per_token.count) == (2500, 10)
    assert (found.prefill_tokens_per_s, found.decode_tokens_per_s) == pytest.approx((1000, 400))
    assert (found.model_us, found.outside_us, found.uses_cache) == (2000, 500, True)


def test_each_phase_has_its_own_latency_and_work_after_saving(tmp_path):
    script = Script()
    script.request(20, 101, profiled=(0, 1, 3, 9))
    script.request(20, 1)
    script.capture.save(tmp_path / "lm.lsc")
    summary = load(tmp_path / "lm.lsc").summary()
    prefill, decode = summary.networks[0].shape_groups
    assert (prefill.phase, prefill.inferences, prefill.latency.median_us) == ("prefill", 2, 20_000)
    assert (decode.phase, decode.inferences, decode.latency.median_us) == ("decode", 100, 2000)
    assert prefill.macs == 20 * (7000 + 20 * 20)
    (found,) = summary.generation
    # Only early steps were profiled, and the figure is still that of the mean context.
    assert found.macs_per_token == round(7000 + 20 * np.mean(range(21, 121)))
    assert (found.per_token.max_us, found.first_token.count, found.notes) == (2500, 1, ())
    assert [each.min_context for each in found.by_context] == [21, 41, 61, 81, 101]
    assert [each.attention_share for each in found.by_context[:2]] == [pytest.approx(0.4), None]


def test_a_first_token_that_was_only_timed_under_the_profiler_says_so():
    script = Script()
    script.request(20, 4, profiled=(0,))
    assert script.generation.first_token.median_us == 60_000
    assert "first tokens" in script.generation.notes[0]


@pytest.mark.parametrize("told_apart_by", ["stream", "track", "length"])
def test_requests_that_are_taken_in_turn_stay_apart(told_apart_by):
    script = Script()
    for at in range(6):
        for which in (1, 2):
            prompt = 10 * which if told_apart_by == "length" else 10
            columns = {} if told_apart_by == "length" else {told_apart_by: which}
            script.step(prompt + at - 1 if at else 0, 1 if at else prompt, **columns)
    found = script.generation
    assert (found.requests, found.generated_tokens, found.most_at_once) == (2, 12, 2)
    assert found.per_token.median_us == found.per_token.min_us == 5000
    assert found.outside[0].name == "other requests"


def test_a_prompt_in_chunks_is_one_prefill_and_a_later_turn_is_a_new_request():
    script = Script()
    for past, length, logits in [(0, 8, 0), (8, 8, 0), (16, 1, 1), (17, 1, 1), (18, 5, 1), (23, 1, 1)]:
        script.step(past, length, logits=logits, stream=1)
    assert counts(script.generation) == [(17, 2), (5, 2)]
    assert script.generation.request_list[0].first_token_us == 19_000


def test_a_recording_that_begins_in_the_middle_has_no_first_token():
    script = Script()
    for past in range(30, 34):
        script.step(past)
    assert (counts(script.generation), script.generation.first_token) == ([(0, 4)], None)


def test_generating_with_no_cache_is_still_decoding():
    script = Script()
    script.step(0, 10)
    for past in range(10, 14):
        script.step(past, past + 1, context=past + 1)
    assert (counts(script.generation), script.generation.uses_cache) == ([(10, 5)], False)


def test_scoring_text_is_not_generation():
    script = Script()
    for length in (5, 6, 7, 1):
        script.step(0, length)
    summary = script.capture.summary()
    assert summary.generation == []
    with pytest.raises(UsageError, match="decode phase"):
        summary.render(phase="decode")


def test_a_stated_request_gives_its_start_its_counts_and_the_time_outside():
    script = Script()
    script.spend(Activity.INPUT_PREPARATION, 3 * MS)
    for at in range(5):
        script.step(9 + at if at else 0, 1 if at else 10, sequences=6, stream=1, gap=0)
        script.spend(Activity.LAYERSCOPE, 50 * MS)
        script.spend(Activity.LOGITS_PROCESSING, 2 * MS)
        script.spend(Activity.SAMPLING, MS)
    script.items.append(
        make_table(REQUESTS, duration=script.now, stream=1, sequences=2, prompt_tokens=17, generated_tokens=8)
    )
    found = script.generation
    assert (found.sequences, counts(found), found.first_token.median_us) == (2, [(17, 8)], 16_000)
    assert [(each.name, each.mean_us) for each in found.outside] == [
        ("logits processing", 2000),
        ("sampling", 1000),
    ]
    assert found.decode_tokens_per_s == pytest.approx(6 / 0.020)


def test_a_speculative_step_counts_for_the_tokens_that_were_kept():
    script = Script()
    script.step(0, 10, stream=1, stated_phase=StatedPhase.PREFILL, gap=0)
    for past in (10, 12, 14, 16):
        script.step(past, 4, stream=1, stated_phase=StatedPhase.DECODE, gap=0)
    assert (script.generation.requests, script.generation.per_token.max_us) == (1, 2000)


def test_reports_show_both_phases_by_role_or_the_one_chosen():
    script = Script()
    script.request(20, 30, profiled=(0, 4))
    summary = script.capture.summary()
    assert all(text in str(summary) for text in ("Prefill", "Decode", "First token", "/layers.*/mlp/MatMul"))
    assert "Prefill" not in summary.render(phase="decode")
    for phase, time in (("prefill", 12_000), ("decode", 1200)):
        rows = list(csv.DictReader(io.StringIO(summary.render("csv", phase=phase, by="role"))))
        assert (float(rows[0]["mean_us"]), rows[0]["block_count"]) == (2 * time, "2")
        assert summary.to_dict(phase=phase)["networks"][0]["groups"][0]["mean_us"] == time
        assert "/layers.*/mlp/MatMul" in summary.render("html", phase=phase)
