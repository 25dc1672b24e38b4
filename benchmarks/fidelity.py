"""What `simulate` predicts for a long run, against simulating its every event. No figure here depends on a clock.

Arguments name some of the runs. They are cut to what can be simulated whole.
Exits with 1 if a prediction is off by more than 1% and the noise.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

import kit
from speed_scenarios import LARGE, MEASURED

from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.engine.forecast import forecast
from simloader.engine.simulation import simulate_events

TOLERANCE = 0.01
SEEDS = 2
BATCHES = 100_000


def cut(scenario, epochs, **settings):
    return scenario.replace(epochs=epochs, samples=BATCHES // epochs * scenario.loader.batch_size, **settings)


RUNS = {name: cut(scenario, 10) for name, scenario in MEASURED.items()} | {
    "heavy_tail, any order": cut(MEASURED["heavy_tail"], 10, in_order=False, num_workers=3),
    "timm on S3, 63 workers": cut(MEASURED["timm on S3"], 3, num_workers=63),
    "large, 32 workers": cut(LARGE, 1, num_workers=32, memory="1TB"),
}


def totals_s(scenario):
    predicted = forecast(scenario)
    full_s = simulate_events(scenario).epoch_ends_s[-1]
    return full_s, predicted.totals.total_s, quick_forecast(scenario).totals.total_s


def worst(totals_s, truth_s):
    return max((total_s / truth_s - 1 for total_s in totals_s), key=abs)


if __name__ == "__main__":
    with ProcessPoolExecutor(kit.CORES) as pool:
        work = {
            name: [pool.submit(totals_s, scenario.replace(seed=seed)) for seed in range(SEEDS)]
            for name, scenario in RUNS.items()
            if name in (sys.argv[1:] or RUNS)
        }
    rows = []
    for name, runs in work.items():
        full_s, predicted_s, quick_s = zip(*(run.result() for run in runs), strict=True)
        noise, error = max(full_s) / min(full_s) - 1, worst(predicted_s, fmean(full_s))
        is_met = "yes" if abs(error) <= max(TOLERANCE, noise) else "no"
        rows.append([name, f"{error:+.2%}", f"{noise:.2%}", is_met, f"{worst(quick_s, fmean(full_s)):+.1%}"])
    kit.print_table(["Run", "Error", "Between seeds", "Within 1% or that", "Error of a quick run"], rows)
    sys.exit(any("no" in row for row in rows))
