"""The order in which candidates are tried: the likeliest gains first, since the time may end at any point."""

import math

from msgspec.structs import replace

from layerscope.analysis.tuning.result import Quantization, Settings
from layerscope.errors import LayerscopeError
from layerscope.measure.tuning.choices import QUANTIZATIONS, arithmetic_of, neighbours
from layerscope.measure.tuning.float_layers import next_count, nodes_of
from layerscope.measure.tuning.trial import Trial
from layerscope.measure.tuning.trials import Trials, first_line

_USUAL_QUANTIZATIONS = 2
_TIME_BEFORE_QUANTIZING = 0.3
"""The part of the search's time that the float model gets first."""
_WORTH_REFINING = 1.3
_WORTH_REPAIRING = 0.95
"""A candidate's cost over the leader's."""
_SIMILAR = 1.1
_MOST_REPAIRS = 4


class Search:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._job = trials, trials.job
        self._not_to_repair: set[Trial] = set()
        self._refused: set[tuple[str, bool]] = set()
        self.warnings: list[str] = []

    def run(self) -> None:
        """Return when nothing is left to try. Raises OutOfTimeError if the time ends first."""
        trials, job = self._trials, self._job
        for engine in job.engines:
            self._find_accurate_settings(engine)
        until = _TIME_BEFORE_QUANTIZING * trials.workshop.deadline if job.quantize else math.inf
        self._refine([(engine, None) for engine in job.engines], until)
        if job.quantize and self._can_quantize():
            for group in (QUANTIZATIONS[:_USUAL_QUANTIZATIONS], QUANTIZATIONS[_USUAL_QUANTIZATIONS:]):
                for quantization in group:
                    self._try_on_each_engine(quantization)
                while trial := self._most_worth_repairing():
                    self._repair(trial)
                self._refine_the_best()
        self._refine([(engine, None) for engine in job.engines])

    def _find_accurate_settings(self, engine: str) -> None:
        """An engine's defaults may cost accuracy, as bfloat16 does, which no thread count wins back."""
        defaults = self._job.defaults_of(engine)
        trial = self._trials.attempt(defaults)
        for settings in neighbours(defaults, self._job, batches=False, streams=False):
            if trial.accuracy and trial.accuracy.fault and arithmetic_of(settings) != arithmetic_of(defaults):
                trial = self._trials.attempt(settings)

    def _can_quantize(self) -> bool:
        try:
            self._trials.variants.prepare()
        except LayerscopeError as error:
            self.warnings.append(f"Nothing was quantised. {first_line(error)}")
            return False
        return True

    def _best_of(self, engine: str, quantization: Quantization | None) -> Trial | None:
        """Of one model on one engine, the best trial that has not proved inaccurate."""
        ran = self._trials.ranked(
            each
            for each in self._trials.all
            if (each.settings.engine, each.settings.quantization) == (engine, quantization)
            and not each.failure
        )
        return next((each for each in ran if not (each.accuracy and each.accuracy.fault)), None)

    def _refine(self, models: list[tuple[str, Quantization | None]], until: float = math.inf) -> None:
        """Change one choice at a time in the best settings of each, until no change is left to try."""
        while True:
            untried = [self._untried_neighbour(best) for each in models if (best := self._best_of(*each))]
            if not any(untried):
                return
            for settings in filter(None, untried):
                if self._trials.workshop.elapsed > until:
                    return
                self._trials.attempt(settings)

    def _untried_neighbour(self, trial: Trial) -> Settings | None:
        streams = self._job.goal == "throughput" and self._trials.workshop.has_processes
        near = neighbours(trial.settings, self._job, batches=self._trials.takes_batches, streams=streams)
        return next((each for each in near if not self._trials.find(each)), None)

    def _refine_the_best(self) -> None:
        trials = self._trials
        for trial in trials.ranked(each for each in trials.all if each.is_accurate)[:2]:
            if trial.cost < _WORTH_REFINING * trials.leader.cost:
                self._refine([(trial.settings.engine, trial.settings.quantization)])

    def _try_on_each_engine(self, quantization: Quantization) -> None:
        """With the settings that suit the float model there."""
        if (kind := (quantization.mode, quantization.per_channel)) in self._refused:
            return
        for engine in self._job.engines:
            if best := self._best_of(engine, None):
                trial = self._trials.attempt(replace(best.settings, quantization=quantization))
                if trial.model == self._job.model:  # The quantiser made no file.
                    self._refused.add(kind)
                    return
            self._try_with_inaccurate_defaults(engine, quantization)

    def _try_with_inaccurate_defaults(self, engine: str, quantization: Quantization) -> None:
        """Quantised layers do not use bfloat16, so a model that it spoils may be accurate once quantised."""
        defaults = self._trials.attempt(self._job.defaults_of(engine))
        if defaults.accuracy and defaults.accuracy.fault and self._is_promising(defaults):
            trial = self._trials.attempt(replace(defaults.settings, quantization=quantization))
            self._not_to_repair.add(trial)  # A layer that is kept in float would use bfloat16 again.

    def _most_worth_repairing(self) -> Trial | None:
        """The fastest inaccurate trial or, of several about as fast, the least inaccurate."""
        fast = [
            each
            for each in self._trials.all
            if (how := each.settings.quantization) and not how.float_layers
            if each not in self._not_to_repair
            if each.accuracy and each.accuracy.fault and self._is_promising(each)
        ]
        fastest = min((each.cost for each in fast), default=math.inf)
        return max((each for each in fast if each.cost < _SIMILAR * fastest), key=_cosine, default=None)

    def _is_promising(self, trial: Trial) -> bool:
        leader = self._trials.leader
        is_only_hope = leader.timing.is_late and not trial.timing.is_late
        return not trial.failure and (is_only_hope or trial.cost < _WORTH_REPAIRING * leader.cost)

    def _repair(self, broken: Trial) -> None:
        """Keep more layers in float until the outputs are good enough, and then look for fewer that do."""
        self._not_to_repair.add(broken)
        how = broken.settings.quantization
        assert how
        try:
            harms = self._trials.variants.harms_of(how)
        except (LayerscopeError, RuntimeError) as error:
            self.warnings.append(f"No layers of {broken.label} could be kept in float. {first_line(error)}")
            return
        too_few, enough, failing = 0, len(harms), broken
        for _ in range(_MOST_REPAIRS):
            if enough - too_few < 2 or not self._is_promising(failing):
                return
            count = next_count(harms, too_few, _cosine(failing), self._job.min_cosine)
            count = count if count < enough else (too_few + enough) // 2
            repaired = replace(how, float_layers=nodes_of(harms[:count]))
            trial = self._trials.attempt(replace(broken.settings, quantization=repaired))
            if trial.is_accurate:
                enough = count
            else:
                too_few, failing = count, trial


def _cosine(trial: Trial) -> float:
    return (trial.accuracy and trial.accuracy.cosine) or 0.0
