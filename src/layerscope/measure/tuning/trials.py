"""Tries candidates one at a time beside the baseline, and keeps what was found."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from layerscope.analysis.diff.accuracy import output_faults
from layerscope.analysis.tuning.result import Settings
from layerscope.errors import LayerscopeError
from layerscope.measure.outputs import NotComparableError, Sample
from layerscope.measure.tuning.choices import arithmetic_of, changes_in, label_of
from layerscope.measure.tuning.job import Job
from layerscope.measure.tuning.racing import Racer, loaded, take_turns
from layerscope.measure.tuning.trial import Accuracy, Trial
from layerscope.measure.tuning.variants import Variants
from layerscope.measure.tuning.workshop import Workshop

_TIME_FOR_SAMPLES = 0.01
"""Of the whole time. Checking one candidate's outputs takes about half as long, or less."""
_ENOUGH_TO_HOLD_OUT = 4
_DROP_ABOVE = {1: 2.0, 2: 1.4, 3: 1.25}
"""After this many turns, a candidate that costs this many times as much as its engine's best is dropped."""
_TURNS, _FIRST_TURNS = 5, 3
_NOT_WORTH_CHECKING = 2.0
_PRICE_OF_A_CHANGE = 1.015
"""Of two candidates that noise cannot tell apart, the one with fewer settings is better."""
_LEAST_PATIENCE, _PATIENCE_OF_THE_TIME, _PATIENCE_OF_THE_BASELINE = 5.0, 0.15, 5

log = logging.getLogger(__name__)


class Trials:
    def __init__(self, job: Job, workshop: Workshop, folder: Path, stack: ExitStack) -> None:
        """Measure the baseline, which stays loaded until `stack` is closed."""
        self.job, self.workshop = job, workshop
        settings = job.defaults_of(job.engines[0])
        self.baseline = Trial(settings, label_of(settings, job), job.model, job.request)
        self.all = [self.baseline]
        self.after_attempt: Callable[[], None] = lambda: None
        workshop.announce("Measuring the baseline")
        self._racer = Racer(self.baseline, workshop, job, stack)
        samples, self.samples_left_out = self._racer.call("samples", _TIME_FOR_SAMPLES * job.seconds)
        self.timed: Sample = samples[0]
        self.held_out = not job.quantize or len(samples) >= _ENOUGH_TO_HOLD_OUT
        self.calibration: list[Sample] = (samples[::2] if self.held_out else samples) if job.quantize else []
        self.checked: list[Sample] = samples[1::2] if job.quantize and self.held_out else samples
        self.variants = Variants(job.model, folder, self.calibration, workshop)
        self.takes_batches = job.goal == "throughput" and self._racer.call("takes_batches", self.timed)
        own = self._check(self._racer, self.checked[:1])
        self.is_repeatable = own.fault is None
        self.baseline.accuracy = Accuracy(own.outputs, None)
        self._accuracies = {arithmetic_of(settings): self.baseline.accuracy}
        self._racer.warm_up(self.timed)
        self.baseline.plain_script = self._racer.call("plain_script")
        list(islice(take_turns(self._racer, [], [self.baseline.timing], job), _FIRST_TURNS))
        workshop.patience = max(
            _LEAST_PATIENCE,
            _PATIENCE_OF_THE_TIME * job.seconds,
            _PATIENCE_OF_THE_BASELINE * workshop.elapsed,
        )

    def find(self, settings: Settings) -> Trial | None:
        return next((each for each in self.all if each.settings == settings), None)

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """Best first. One that keeps up with the rate is better than any that does not."""

        def badness(trial: Trial) -> tuple[bool, float]:
            price = _PRICE_OF_A_CHANGE ** len(changes_in(trial.settings, self.job))
            return trial.timing.is_late, trial.cost * price

        return sorted(trials, key=badness)

    @property
    def leader(self) -> Trial:
        return self.ranked(each for each in self.all if each.is_accurate)[0]

    def attempt(self, settings: Settings) -> Trial:
        """Measure these settings, unless that has been done. A failure is recorded and not raised."""
        if known := self.find(settings):
            return known
        trial = Trial(settings, self._unused_label(settings), self.job.model)
        self.workshop.announce(f"Trying {trial.label}")
        try:
            if settings.quantization:
                trial.model = self.variants.file_of(settings.quantization)
            with loaded(trial, self.workshop, self.job, self.timed) as racer:
                self._time(racer)
                trial.plain_script = racer.call("plain_script")
                trial.accuracy = self._accuracy_of(racer)
        except (LayerscopeError, RuntimeError) as error:
            trial.failure = first_line(error)
        self.all.append(trial)
        self.after_attempt()
        return trial

    def _time(self, racer: Racer) -> None:
        trial = racer.trial
        rivals = [each for each in self.all if each.settings.engine == trial.settings.engine]
        best = min(
            (each.cost for each in rivals if each.is_accurate and not each.timing.is_late), default=None
        )
        for turns in take_turns(self._racer, [racer], [self.baseline.timing, trial.timing], self.job):
            trial.dropped = bool(best and turns in _DROP_ABOVE and trial.cost > _DROP_ABOVE[turns] * best)
            if trial.dropped or turns == _TURNS:
                return

    def _accuracy_of(self, racer: Racer) -> Accuracy | None:
        """Check the outputs of any trial that could win.

        A dropped trial reuses the result of one with the same arithmetic.
        """
        trial, arithmetic = racer.trial, arithmetic_of(racer.trial.settings)
        if not self.is_repeatable and arithmetic == arithmetic_of(self.baseline.settings):
            return self.baseline.accuracy
        if trial.dropped and (arithmetic in self._accuracies or self._is_hopeless(trial)):
            return self._accuracies.get(arithmetic)
        accuracy = self._check(racer, self.checked)
        self._accuracies.setdefault(arithmetic, accuracy)
        return accuracy

    def _is_hopeless(self, trial: Trial) -> bool:
        """Checking the outputs of a very slow candidate would take long, and change nothing."""
        return trial.dropped and trial.cost > _NOT_WORTH_CHECKING

    def _check(self, racer: Racer, samples: list[Sample]) -> Accuracy:
        try:
            outputs = racer.call("check", samples)
        except NotComparableError as error:
            return Accuracy(None, f"Its outputs cannot be compared. {error}")
        fault = next(output_faults(outputs, self.job.min_cosine), None)
        return Accuracy(outputs, fault and f"The output {fault}.")

    def _unused_label(self, settings: Settings) -> str:
        label = label_of(settings, self.job)
        namesakes = sum(label_of(each.settings, self.job) == label for each in self.all)
        return f"{label} #{namesakes + 1}" if namesakes else label


def first_line(error: Exception) -> str:
    """A fault in a worker comes as a traceback, which names the cause last."""
    log.debug("A candidate failed: %s", error)
    lines = str(error).strip().splitlines() or [repr(error)]
    return lines[0] if isinstance(error, LayerscopeError) else lines[-1]
