"""What each step and constant of the correction is worth, with no model run.

Give it the folder that `bench_correction.py --keep FOLDER` filled. Each row changes one thing, and gives the
median error in points on each model, then the mean of all rounds.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from re import compile as pattern
from unittest import mock

import numpy as np
from bench_correction import error_in_points
from msgspec.structs import replace

from layerscope.analysis import correction, stalls
from layerscope.analysis.layer_times import layer_times
from layerscope.analysis.runs import select_runs
from layerscope.api.readers import read_profile


def means(by_run, runs):
    return stalls.Steady(by_run.mean(axis=0), runs.plain["duration"])


def unfitted(cost, time, calls, whole_ns):
    return cost.event_ns, correction._less_events(cost, time, calls, cost.event_ns)


def never(slow_runs, usual):
    return np.zeros(len(usual), bool)


def change(module, name, value):
    return mock.patch.object(module, name, value)


def recalibrated(**factors):
    correct = correction.correct

    def with_other_cost(network, runs, times):
        cost = network.profiler_cost
        cost = replace(cost, **{name: getattr(cost, name) * factor for name, factor in factors.items()})
        return correct(replace(network, profiler_cost=cost), runs, times)

    return change(correction, "correct", with_other_cost)


VARIANTS = {
    "the engine's own": change(correction, "correct", lambda network, runs, times: times),
    "as it is": recalibrated(),
    "no cost of an event": recalibrated(event_ns=0),
    "no cheapest call": recalibrated(dispatch_ns=0),
    "no cost of a run": recalibrated(run_ns=0),
    "calibrated when 1.6x slower": recalibrated(event_ns=1.6, dispatch_ns=1.6, run_ns=1.6),
    "no fit to plain runs": change(correction, "_fit", unfitted),
    "never call it busy": change(correction, "_MUCH_STALLED", np.inf),
    "fit only the events": change(correction, "_part_of_events", lambda *_: 1),
    "fit only the work": change(correction, "_part_of_events", lambda *_: 0),
    "least work 0": change(correction, "_LEAST_WORK", 0),
    "least work 1": change(correction, "_LEAST_WORK", 1),
    "gaps stay in outer layers": change(correction, "_LONGEST_GAP", 0),
    "no longest gap": change(correction, "_LONGEST_GAP", 1e9),
    "means in run": change(correction, "of_repeated_input", means),
    "correct long calls when busy": change(stalls, "_TIME_SLICE_NS", np.inf),
    "stalls stay in record": change(stalls, "_SLOW", np.inf),
    "no list of operators": change(stalls, "_VALUE_OPS", pattern("^$")),
    "no test of chance": change(stalls, "_too_often_for_chance", never),
    "no real mix": change(stalls, "_real_mix", lambda surplus, slow_ns, plain: (None, plain)),
}


def load(path):
    capture = read_profile(path.with_suffix(".lsc"))
    network = capture.networks[0]
    runs = select_runs(capture, network)
    return network, runs, layer_times(capture, network, runs), json.loads(path.read_text())


def error(network, runs, times, truth):
    return error_in_points(
        network.layers, np.nan_to_num(correction.correct(network, runs, times).time), truth
    )


def main(folder):
    models = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        models[path.stem.rpartition("-")[0]].append(load(path))
    print(*(f"{number}: {name}" for number, name in enumerate(models)), sep="; ")
    print(f"{'':28}", *(f"{number:5}" for number in range(len(models))), "  mean")
    for title, variant in VARIANTS.items():
        with variant:
            errors = [[error(*each) for each in rounds] for rounds in models.values()]
        print(
            f"{title:28}",
            *(f"{np.median(each):5.1f}" for each in errors),
            f"{np.concatenate(errors).mean():6.2f}",
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
