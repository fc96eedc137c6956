"""Which candidates the search tries, when the speed and accuracy of each are given."""

import math
from types import SimpleNamespace

import pytest

from layerscope.analysis.tuning.result import Settings
from layerscope.measure.tuning.search import Search
from layerscope.measure.tuning.trial import Accuracy, Trial
from layerscope.measure.tuning.trials import Trials


class GivenTrials(Trials):
    """`outcome` gives the cost of some settings, and whether they are accurate."""

    def __init__(self, outcome):
        self.outcome, self.all, self.takes_batches = outcome, [], False
        self.workshop = SimpleNamespace(deadline=math.inf, elapsed=0, has_processes=False)
        self.variants = SimpleNamespace(prepare=lambda: None, harms_of=lambda how: [])
        self.job = SimpleNamespace(
            model="float.onnx",
            engines=["onnxruntime", "openvino"],
            defaults_of=lambda engine: Settings(engine=engine),
            threads=[None],
            goal="latency",
            quantize=True,
        )

    def attempt(self, settings):
        if known := self.find(settings):
            return known
        cost, is_accurate = self.outcome(settings)
        trial = Trial(settings, "", accuracy=Accuracy(None, None if is_accurate else "Too far off."))
        trial.timing.goal_ratios.append([math.log(cost)])
        self.all.append(trial)
        return trial


@pytest.mark.parametrize(("bfloat16_cost", "is_tried"), [(0.5, True), (1.5, False)])
def test_a_fast_precision_that_spoils_the_float_model_is_tried_on_quantised_ones(bfloat16_cost, is_tried):
    def outcome(settings):
        is_dynamic = bool(settings.quantization) and settings.quantization.mode == "dynamic"
        if settings.engine == "openvino" and "precision" not in settings.options:
            return bfloat16_cost * (1.4 if is_dynamic else 1), is_dynamic
        return 1, True

    Search(trials := GivenTrials(outcome)).run()
    quantised = [each for each in trials.all if each.settings.quantization]
    assert (
        any(each.settings.engine == "openvino" and not each.settings.options for each in quantised)
        == is_tried
    )
    assert trials.leader.cost == pytest.approx(0.7 if is_tried else 1)
