"""Turns the trials of a tuning into its result."""

import math
from collections.abc import Iterator

import numpy as np

from layerscope.analysis.diff.accuracy import spell_cosine
from layerscope.analysis.diff.verdict import ratio_bounds, spell_interval, spell_ratio, verdict_of
from layerscope.analysis.networks import latency_of
from layerscope.analysis.statistics import Estimate
from layerscope.analysis.tuning.result import Candidate, Status
from layerscope.formats.wording import duration, percent, plural, significant
from layerscope.measure.tuning.job import Job
from layerscope.measure.tuning.trial import Trial
from layerscope.measure.tuning.trials import Trials

_STATUSES = ("measured", "dropped", "late", "inaccurate", "failed")


def best_trial(trials: Trials, winner: Trial) -> Trial:
    """The winner, unless a fresh measurement failed to confirm its gain. Then the baseline."""
    baseline = trials.baseline
    if winner.timing.is_late != baseline.timing.is_late:
        return baseline if winner.timing.is_late else winner
    if winner.confirmation is None:
        return winner
    ratio = winner.confirmation.goal_ratio
    if ratio.error is None:  # Ctrl-C left too few rounds for an interval.
        return winner if ratio.value < 0 else baseline
    return winner if verdict_of(math.exp(ratio.value), ratio_bounds(ratio)) == "faster" else baseline


def in_order(candidates: list[Candidate], best: Candidate) -> list[Candidate]:
    def place(each: Candidate) -> tuple[bool, int, float]:
        # Rank dropped candidates with the measured ones, since each was compared only with its own engine's
        # best.
        return each is not best, max(_STATUSES.index(each.status), 1), each.goal_ratio or math.inf

    return sorted(candidates, key=place)


def candidate_of(trial: Trial, trials: Trials, file_bytes: int | None) -> Candidate:
    status, reason = _status(trial)
    candidate = Candidate(label=trial.label, settings=trial.settings, status=status, reason=reason)
    if trial.failure or not (bursts := trial.timing.bursts):
        return candidate
    times, source = np.concatenate([each.times_ns for each in bursts]), trial.confirmation or trial.timing
    candidate.latency = latency_of(trial.confirmation.times_ns if trial.confirmation else times)
    if trial is trials.baseline:
        candidate.ratio = candidate.goal_ratio = 1.0
    else:
        candidate.ratio, candidate.interval = _ratio(source.latency_ratio)
        candidate.goal_ratio, candidate.goal_interval = _ratio(source.goal_ratio)
        candidate.confirmed = trial.confirmation is not None and candidate.goal_interval is not None
    if trial.accuracy:
        candidate.cosine, candidate.top1_agreement = trial.accuracy.cosine, trial.accuracy.top1_agreement
    # Medians over bursts, so that one stall does not decide them.
    candidate.cpu_us = float(np.median([each.cpu_ns / len(each.times_ns) for each in bursts])) / 1000 or None
    if not trials.job.rate:
        runs_per_ns = np.median(
            [len(each.times_ns) / max(each.ended_ns - each.began_ns, 1) for each in bursts]
        )
        candidate.samples_per_s = 1e9 * trial.settings.batch * float(runs_per_ns)
    candidate.missed, candidate.peak_resident_bytes = trial.timing.missed, trial.peak_resident_bytes
    candidate.file_bytes = file_bytes
    return candidate


def conclusion(job: Job, baseline: Candidate, best: Candidate, winner: Candidate) -> str:
    if best is baseline:
        text = f"Nothing beat the baseline ({baseline.label})."
        if winner is not baseline and winner.goal_ratio:
            bounds = f" ({spell_interval(winner.goal_interval)})" if winner.goal_interval else ""
            text += (
                f" The most promising, {winner.label}, came to {spell_ratio(winner.goal_ratio)}{bounds} "
                "when measured again."
            )
        return text
    assert best.goal_ratio
    bounds = ""
    if best.goal_interval:
        low, high = best.goal_interval
        bounds = f" (95% interval {significant(1 / high)}× to {significant(1 / low)}×)"
    gain = f"{significant(1 / best.goal_ratio)}×"
    if baseline.status == "late" and best.status != "late":
        claim = f"keeps up with {job.rate:g} Hz, which the baseline does not"
    elif job.goal == "latency":
        assert best.latency
        assert baseline.latency
        claim = (
            f"is {gain} as fast as the baseline{bounds}: {duration(best.latency.median_us)} "
            f"against {duration(baseline.latency.median_us)}"
        )
    elif job.goal == "throughput":
        claim = f"has {gain} the baseline's throughput{bounds}"
    else:
        claim = f"takes {gain} less CPU time than the baseline{bounds} at {job.rate:g} Hz"
    accuracy = "" if best.cosine is None else f", with a cosine of {spell_cosine(best.cosine)}"
    return f"{best.label} {claim}{accuracy}."


def warnings_on(trials: Trials, baseline: Candidate, best: Candidate) -> Iterator[str]:
    job, made_up = trials.job, trials.timed.request.given is None
    if best is not baseline and not best.confirmed:
        yield "The gain was not confirmed by a fresh measurement, so it may be the luckiest of many."
    if made_up and (job.quantize or (best.cosine or 1) < 1 - 1e-4):
        yield "The inputs were generated, which is weak evidence of accuracy. Give real ones with --inputs."
    elif not trials.held_out:
        yield (
            "There are so few samples that all were used for calibration, so the cosines may be too high. "
            "Give more with --inputs."
        )
    if not trials.is_repeatable:
        yield "The baseline's own outputs change from run to run, so only threads and batches could be tuned."
    if best.status == "late":
        yield f"No setting kept up with {job.rate:g} Hz."


def notes_on(trials: Trials) -> Iterator[str]:
    if trials.samples_left_out:
        used = len({id(each) for each in (*trials.calibration, *trials.checked)})
        yield f"Only the first {plural(used, 'sample')} were used. `layerscope diff` can check them all."
    if trials.job.goal == "throughput" and not trials.takes_batches:
        yield "The model takes no larger batch, so only streams were tried. Export it with a dynamic batch."
    if not trials.workshop.has_processes:
        yield (
            "The model cannot be passed to another process, so all candidates ran in this one. "
            "Define its class in a module that can be imported."
        )


def _status(trial: Trial) -> tuple[Status, str | None]:
    if trial.failure:
        return "failed", trial.failure
    if trial.accuracy and trial.accuracy.fault:
        return "inaccurate", trial.accuracy.fault
    if trial.timing.is_late:
        return "late", f"It missed {percent(trial.timing.missed)} of its deadlines."
    if trial.dropped and not trial.confirmation:
        return "dropped", "It was clearly worse than another candidate, and so was measured only briefly."
    return "measured", None


def _ratio(log_ratio: Estimate | None) -> tuple[float | None, tuple[float, float] | None]:
    return (math.exp(log_ratio.value), ratio_bounds(log_ratio)) if log_ratio else (None, None)
