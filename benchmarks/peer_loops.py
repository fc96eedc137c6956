"""Plain timing loops that take their turns between the blocks of `layerscope.run`.

A shared machine changes speed from one second to the next, and so does the split of a model's time between
its layers. A loop that ran before or after our measurement would have timed another machine.
"""

import tempfile
from pathlib import Path
from time import perf_counter

import harness
import numpy as np

import layerscope as ls
from layerscope.measure.warming import await_idle_threads, settle

SHARE_ROUNDS = 3


class Loop:
    def __init__(self, run, seconds, threads):
        self._run, self._seconds, self._has_pool = run, seconds, threads != 1
        self._latency = min(self._timed_run() for _ in range(2))
        self.turns = []

    def take_a_turn(self):
        if self._has_pool:
            await_idle_threads()
        settle(self._run, self._latency)
        times, until = [], perf_counter() + self._seconds
        while perf_counter() < until:
            times.append(self._timed_run())
        self.turns.append(times)

    def _timed_run(self):
        start = perf_counter()
        self._run()
        return perf_counter() - start


def run_beside(loops, model, **options):
    def between_blocks(stage, done):
        if done is not None:
            for loop in loops:
                loop.take_a_turn()

    return ls.run(model, progress=between_blocks, **options).summary().networks[0]


def median_us(*loops):
    return np.median(np.concatenate([turn for loop in loops for turn in loop.turns])) * 1e6


def compare_latency(title, model, run, *, threads, **options):
    """Two loops are the peer. The control, one over the other, shows what the machine's noise alone does.

    They share a copy of the model. Ours is another, which can differ by a few percent through its addresses.
    Their turns are as long as our bursts, because a core is slower for up to 0.1 s after it has been idle.
    """
    first, second = loops = [Loop(run, 0.05 if threads == 1 else 0.1, threads) for _ in range(2)]
    latency = run_beside(loops, model, threads=threads, **options).latency
    ratio, control = latency.median_us / median_us(*loops), median_us(second) / median_us(first)
    harness.result(
        f"{title}: latency over a plain loop's",
        ratio,
        at_least=0.95,
        at_most=1.05,
        detail=f"control {control:.3f}; {latency.count:,} runs of {latency.median_us:,.0f} us",
    )
    return ratio, control


def report_bias(ratios_and_controls):
    """Noise averages out over the models, and a fault in the method does not."""
    ours, control = np.log(ratios_and_controls).T
    harness.result(
        f"geometric mean of those {len(ours)}",
        np.exp(ours.mean()),
        detail=f"they scatter by {ours.std():.1%}, and their controls by {control.std():.1%}",
    )


def compare_shares(title, build, threads=1, options=None):
    """`build(path, heavy, tiny)` gives a model, its inputs, and a function that runs it with no profiler.

    A part that is not wanted is there in a token size. The heavy layer's name is "heavy".
    """
    rounds = []
    # A layer's speed depends on where its weights happen to lie, so each round builds the models anew.
    for _ in range(SHARE_ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(_shares(build, Path(folder), threads, options))
    errors = [100 * abs(corrected - truth) for truth, _, _, corrected, _ in rounds]
    truth, alone, left_out, corrected, measured = np.median(rounds, axis=0)
    harness.result(
        f"{title}: median error in the heavy layer's share",
        np.median(errors),
        at_most=10,
        unit="points",
        detail=f"worst {max(errors):.1f}; truth {truth:.0%} ({alone:.0%} alone, {left_out:.0%} left out), "
        f"corrected {corrected:.0%}, uncorrected {measured:.0%}",
    )


def _shares(build, folder, threads, options):
    parts = [(True, True), (True, False), (False, True), (False, False)]
    built = [build(folder / f"model{index}", *each) for index, each in enumerate(parts)]
    loops = [Loop(run, 0.008, threads) for _, _, run in built]
    model, inputs, _ = built[0]
    seconds = 2 if threads == 1 else 4
    layers = run_beside(loops, model, inputs=inputs, threads=threads, seconds=seconds, options=options).layers
    whole, heavy_alone, tiny_alone, neither = np.array([list(map(np.median, loop.turns)) for loop in loops])
    # The parts push each other out of the caches. Alone, the heavy layer bears none of that cost, and what
    # leaving it out saves includes all of it: its time in the whole model lies between the two.
    alone, left_out = np.array([heavy_alone - neither, whole - tiny_alone]) / (whole - neither)
    heavy = [layer for layer in layers if "heavy" in layer.sources]
    return (
        *np.median([(alone + left_out) / 2, alone, left_out], axis=1),
        sum(layer.share for layer in heavy),
        sum(layer.mean_us for layer in heavy) / sum(layer.mean_us for layer in layers),
    )
