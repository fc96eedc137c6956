"""A tuning from start to end, and how its time is shared among its stages."""

import logging
import math
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from layerscope.analysis.statistics import FEWEST_ROUNDS
from layerscope.analysis.summary import summarise_machine
from layerscope.analysis.tuning.result import TuningResult
from layerscope.errors import LayerscopeError
from layerscope.formats.scratch import scratch_folder
from layerscope.measure.contest import slow_imports
from layerscope.measure.resident import measure_resident, measure_script
from layerscope.measure.run import SAVING, ModelSetup, Progress
from layerscope.measure.tuning import outcome
from layerscope.measure.tuning.finals import choose_winner, confirm
from layerscope.measure.tuning.job import Job
from layerscope.measure.tuning.quantizing import QUANTIZER
from layerscope.measure.tuning.reproduce import running_code
from layerscope.measure.tuning.saving import file_bytes, save_model
from layerscope.measure.tuning.search import Search
from layerscope.measure.tuning.trial import Trial
from layerscope.measure.tuning.trials import Trials, first_line
from layerscope.measure.tuning.workshop import OutOfTimeError, Workshop
from layerscope.measure.workers import NotPortableError, start_server
from layerscope.runtime.inputs import describe_arrays
from layerscope.runtime.machine import describe_machine

_SEARCH_ENDS, _EARLIEST_SEARCH_END, _CONFIRMATION_ENDS = 0.72, 0.4, 0.93
"""As parts of the whole time."""
_LONGEST_CONFIRMATION = 20.0
_STARTS_IN_A_ROUND = 1.5
"""A round of the confirmation takes about as long as starting both sides this many times."""
_STARTS_FOR_MEMORY = 3
_LEAST_BASELINE_PATIENCE = 600.0

log = logging.getLogger(__name__)


def tune_model(job: Job, progress: Progress, *, draft: Path | None, saved_as: Path | None) -> TuningResult:
    """The best model is written to `draft`, which will be called `saved_as`."""
    modules = [*slow_imports([ModelSetup(model=job.model)]), __name__, *([QUANTIZER] if job.quantize else [])]
    with scratch_folder() as folder:
        try:
            with closing(start_server(modules)) as server:
                tuning = _Tuning(job, Workshop(server, job.seconds, progress), folder)
        except NotPortableError as error:
            log.debug("The model cannot be passed on: %s", error)
            tuning = _Tuning(job, Workshop(None, job.seconds, progress), folder)
        progress(SAVING, None)
        if draft:
            save_model(tuning.best.model, draft)
        return tuning.result(saved_as)


class _Tuning:
    def __init__(self, job: Job, workshop: Workshop, folder: Path) -> None:
        """Ctrl-C, once the baseline is measured, ends the tuning and keeps what it has found."""
        self._job, self._workshop = job, workshop
        self._complete = False
        self._winner: Trial | None = None
        self._warnings: list[str] = []
        self._notes: list[str] = []
        workshop.patience = max(job.seconds, _LEAST_BASELINE_PATIENCE)
        with ExitStack() as baseline:
            self._trials = Trials(job, workshop, folder, baseline)
            try:
                self._search()
                baseline.close()
                self._decide()
                self._measure_memory()
            except KeyboardInterrupt:
                self._complete = False
                self._warnings.append("Interrupted: these are the candidates that were measured until then.")

    @property
    def best(self) -> Trial:
        return outcome.best_trial(self._trials, self._winner or self._trials.leader)

    def _search(self) -> None:
        search = Search(self._trials)
        self._trials.after_attempt = self._set_search_deadline
        self._set_search_deadline()
        try:
            search.run()
            self._complete = True
        except OutOfTimeError:
            self._notes.append("The time ran out with candidates still to try. Give more with --seconds.")
        finally:
            self._warnings += search.warnings
            self._workshop.deadline = math.inf

    def _set_search_deadline(self) -> None:
        seconds = self._job.seconds
        end = min(_SEARCH_ENDS * seconds, _CONFIRMATION_ENDS * seconds - self._confirming_seconds)
        self._workshop.deadline = max(end, _EARLIEST_SEARCH_END * seconds)

    @property
    def _confirming_seconds(self) -> float:
        """About the least that confirming the leader will take. Some engines are slow to load."""
        starting = self._trials.baseline.starting_seconds + self._trials.leader.starting_seconds
        return FEWEST_ROUNDS * _STARTS_IN_A_ROUND * starting

    def _decide(self) -> None:
        trials, workshop, end = self._trials, self._workshop, _CONFIRMATION_ENDS * self._job.seconds
        with suppress(LayerscopeError):  # The winner's own failure shows below.
            self._winner = choose_winner(
                trials, until=min((workshop.elapsed + end) / 2, end - self._confirming_seconds)
            )
        while (winner := self._winner or trials.leader) is not trials.baseline:
            seconds = min(max(end - workshop.elapsed, 1.0), _LONGEST_CONFIRMATION)
            try:
                self._warnings += confirm(trials, winner, seconds)
                return
            except LayerscopeError as error:
                winner.failure, self._winner = first_line(error), None

    def _measure_memory(self) -> None:
        """Of the baseline and the best, and then of the others while there is time."""
        trials, workshop = self._trials, self._workshop
        first, ran = (
            (trials.baseline, self.best),
            trials.ranked(each for each in trials.all if not each.failure),
        )
        for trial in dict.fromkeys([*first, *sorted(ran, key=lambda each: not each.is_accurate)]):
            if (
                trial in first
                or workshop.elapsed + _STARTS_FOR_MEMORY * trial.starting_seconds < self._job.seconds
            ):
                workshop.announce("Measuring memory")
                script = trial.plain_script
                resident = measure_script(*script) if script else measure_resident(trial.setup)
                trial.peak_resident_bytes = resident.peak_bytes

    def result(self, saved_as: Path | None) -> TuningResult:
        job, trials = self._job, self._trials
        sizes = {model: file_bytes(model) for model in {trial.model for trial in trials.all}}
        candidates = {trial: outcome.candidate_of(trial, trials, sizes[trial.model]) for trial in trials.all}
        winner, best = candidates[self._winner or trials.leader], candidates[self.best]
        baseline = candidates.pop(trials.baseline)
        return TuningResult(
            model=job.name,
            goal=job.goal,
            rate_hz=job.rate,
            min_cosine=job.min_cosine,
            conclusion=outcome.conclusion(job, baseline, best, winner)
            if candidates or self._complete
            else f"The search ended before it tried a candidate. Only the baseline ({baseline.label}) ran.",
            improved=best is not baseline,
            baseline=baseline,
            best=best,
            candidates=outcome.in_order(list(candidates.values()), best),
            code="\n".join(self._code(saved_as)),
            saved_model=str(saved_as) if saved_as else None,
            inputs=describe_arrays(trials.timed.inputs),
            made_up=trials.timed.request.given is None,
            checked_samples=len(trials.checked),
            calibration_samples=len(trials.calibration),
            held_out=trials.held_out,
            seconds=self._workshop.elapsed,
            complete=self._complete,
            machine=summarise_machine(describe_machine()),
            warnings=[*self._warnings, *outcome.warnings_on(trials, baseline, best)],
            notes=[*self._notes, *outcome.notes_on(trials)],
        )

    def _code(self, saved_as: Path | None) -> list[str]:
        model, settings = self._job.model, self.best.settings
        if settings.quantization and not saved_as:
            output = Path(f"{model.stem}.quantised.onnx")
            return [
                *self._trials.variants.script(settings.quantization, output),
                *running_code(settings, output),
            ]
        return running_code(settings, saved_as or (model if isinstance(model, Path) else None))
