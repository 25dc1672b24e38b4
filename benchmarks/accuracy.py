"""How well one calibration predicts settings that it never ran.

python benchmarks/accuracy.py [WORKLOAD ...]     measure all workloads, or some, and report
python benchmarks/accuracy.py --report           report on the latest measurements again
python benchmarks/accuracy.py --refit            the same, after fitting the kept calibrations with the present code
"""

import argparse
from statistics import median

import kit
import numpy as np

import simloader
from simloader.trace.stalls import stall_period
from simloader.trace.tables import batch_table

RUN_S = 2.0
SETTINGS_EACH = 6
C = kit.CORES
KEPT = kit.OUT / "accuracy"
# Workers, the step as a share of one batch's load, the batch size's factor, and further settings
TEMPLATES = (
    (0, 0.5, 1, {}),
    (C + 1, 0.15, 1, {"prefetch_factor": 4}),
    (1, 1.2, 2, {"prefetch_factor": 1, "epochs": 2}),
    (4 * C, 0.1, 0.5, {"epochs": 2, "persistent_workers": True}),
    (C, 0.3, 1, {"start_method": "spawn"}),
    (3 * C, 0.2, 2, {"in_order": False}),
    (2 * C, 0.7, 1, {"epochs": 3}),
    (1, 0.6, 0.5, {"prefetch_factor": 3}),
    (C, 0.5, 2, {"prefetch_factor": 1}),
    (2 * C + 1, 0.05, 1, {"prefetch_factor": 1, "in_order": False, "epochs": 2}),
    (C + 1, 0.6, 0.5, {"start_method": "forkserver", "persistent_workers": True, "epochs": 2}),
    (0, 0.1, 2, {"epochs": 2}),
    (2 * C, 0.1, 4, {}),
)


def settings_of(name):
    workload, settings = kit.WORKLOADS[name], []
    first = list(kit.WORKLOADS).index(name) * SETTINGS_EACH
    for number in range(first, first + SETTINGS_EACH):
        workers, step_share, factor, more = TEMPLATES[number % len(TEMPLATES)]
        size, load_s = round(workload.batch_size * factor), workload.batch_s * factor
        setting = {"num_workers": workers, "batch_size": size, **more}
        step_s = 0.0 if workload.has_step else round(step_share * load_s, 4)
        if not workload.has_step:
            setting["step_time"] = step_s
        if not workload.is_iterable:
            batch_s = max(step_s, load_s / min(workers, workload.parallel)) if workers else step_s + load_s
            setting["samples"] = size * round(RUN_S / batch_s / more.get("epochs", 1))
        settings.append(setting)
    return settings


def rule_of_thumb_s(scenario, batches):
    data, loader = scenario.data, scenario.loader
    load_s = (data.sample_cpu.mean + data.sample_wait.mean) * loader.batch_size + data.batch_cpu + data.batch_wait
    step_s = scenario.trainer.step_s
    return batches * (max(step_s, load_s / loader.num_workers) if loader.num_workers else step_s + load_s)


def predict(scenario, setting):
    run = simloader.simulate(scenario, **setting)
    return {
        **run.summary,
        "rule_s": rule_of_thumb_s(run.scenario, run.summary.batches),
        "step_s": run.scenario.trainer.step_s,
    }


def measure(name, repeats):
    """The calibration is interleaved with the repeats too: it comes after the first, and sees none of them."""
    settings = settings_of(name)
    before = kit.real_runs(name, settings)
    KEPT.mkdir(parents=True, exist_ok=True)
    scenario = kit.calibrate(name, keep=KEPT / name, force=True)
    predictions = [predict(scenario, setting) for setting in settings]
    after = kit.repeated_runs(name, settings, repeats - 1)
    runs = [[first, *later] for first, later in zip(before, after, strict=True)]
    kit.save(
        "accuracy",
        name,
        [{"setting": s, "predicted": p, "runs": r} for s, p, r in zip(settings, predictions, runs, strict=True)],
    )


def refit(name, cases):
    scenario = simloader.explain(KEPT / name).fit().replace(first_step_time=0)
    return [case | {"predicted": predict(scenario, case["setting"])} for case in cases]


def real_period(run, step_s):
    epochs = run["waits_s"]
    columns = {
        "epoch": np.repeat(range(len(epochs)), [len(waits_s) for waits_s in epochs]),
        "batch": np.concatenate([range(len(waits_s)) for waits_s in epochs]),
    }
    return stall_period(batch_table({**columns, "wait_s": np.concatenate(epochs), "step_s": step_s}))


def score(name, case):
    predicted, totals_s = case["predicted"], [run["total_s"] for run in case["runs"]]
    real_s, (low_s, high_s) = median(totals_s), predicted["total_range_s"]
    periods = [real_period(run, predicted["step_s"]) for run in case["runs"]]
    # The real run has a period if most of its repeats show the same one.
    period = next((period for period in periods if periods.count(period) > len(periods) / 2), None)
    return {
        "name": name,
        "setting": case["setting"],
        "real_s": real_s,
        "predicted_s": predicted["total_s"],
        "error": predicted["total_s"] / real_s - 1,
        "rule_s": predicted["rule_s"],
        "rule_error": predicted["rule_s"] / real_s - 1,
        "spread": (max(totals_s) - min(totals_s)) / real_s,
        # The floor that the machine sets: each real run as a prediction of the others
        "rerun_error": median(
            abs(total_s / median(totals_s[:number] + totals_s[number + 1 :] or totals_s) - 1)
            for number, total_s in enumerate(totals_s)
        ),
        "held": np.mean([low_s <= total_s <= high_s for total_s in totals_s]),
        "width": (high_s - low_s) / 2 / predicted["total_s"],
        "period": period,
        "predicted_period": predicted["stall_period"],
    }


def summary_row(label, scores):
    def column(key):
        return np.abs([score[key] for score in scores])

    errors, periodic = column("error"), [score for score in scores if score["period"]]
    aperiodic = [score for score in scores if not score["period"]]
    return [
        label,
        len(scores),
        f"{np.median(errors):.1%}",
        f"{np.mean(errors <= 0.1):.0%}",
        f"{errors.max():.1%}",
        int(np.sum(errors > np.maximum(0.15, column("spread")))),
        f"{np.median(column('rule_error')):.0%}",
        f"{np.median(column('rerun_error')):.1%}",
        f"{np.median(column('spread')):.1%}",
        f"{column('held').mean():.0%} (±{np.median(column('width')):.1%})",
        f"{sum(score['period'] == score['predicted_period'] for score in periodic)} of {len(periodic)}",
        f"{sum(score['predicted_period'] is not None for score in aperiodic)} of {len(aperiodic)}",
    ]


def report(results, detail):
    scores = [score(name, case) for name, cases in results.items() for case in cases]
    if detail:
        for one in scores:
            print(
                f"{one['name']:18} real {one['real_s']:5.2f} s  error {one['error']:+6.1%}  "
                f"spread {one['spread']:5.1%}  range ±{one['width']:5.1%}  "
                f"period {one['period']}/{one['predicted_period']}  ",
                *(f"{key}={value}" for key, value in one["setting"].items()),
            )
    groups = {name: [one for one in scores if one["name"] == name] for name in results}
    for label, is_held_out in (("**Development**", False), ("**Held out**", True)):
        groups[label] = [one for one in scores if kit.WORKLOADS[one["name"]].is_held_out == is_held_out]
    heading = ["Workload", "Settings", "Median error", "Within 10%", "Worst", "Beyond 15% and spread"]
    heading += ["Rule of thumb", "A real run", "Spread", "Runs in range", "Period right", "False period"]
    kit.print_table(
        heading, [summary_row(label, group) for label, group in {**groups, "**All**": scores}.items() if group]
    )
    return scores


def plot(scores, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 5.2), layout="constrained")
    axes = figure.subplots()
    ends_s = np.array([0.4, 1.05 * max(max(one["real_s"], one["predicted_s"]) for one in scores)])
    axes.fill_between(ends_s, 0.9 * ends_s, 1.1 * ends_s, color="0.9", label="within 10%")
    axes.plot(ends_s, ends_s, color="0.5", linewidth=0.8)
    held_out = [one for one in scores if kit.WORKLOADS[one["name"]].is_held_out]
    for label, group, key, style in (
        ("max(step, load / workers)", scores, "rule_s", {"marker": "x", "color": "0.55", "linewidths": 1}),
        ("simloader", [one for one in scores if one not in held_out], "predicted_s", {"color": "#0072b2"}),
        ("simloader, held-out workloads", held_out, "predicted_s", {"marker": "D", "color": "#d55e00"}),
    ):
        axes.scatter([one["real_s"] for one in group], [one[key] for one in group], s=18, label=label, **style)
    axes.set(xlabel="Measured run time (s)", ylabel="Predicted run time (s)", xlim=(0, ends_s[1]), ylim=(0, ends_s[1]))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(kit.WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--report", action="store_true")
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--detail", action="store_true", help="print every setting")
    parser.add_argument("--plot", metavar="PNG")
    arguments = parser.parse_args()
    for name in () if arguments.report or arguments.refit else arguments.workloads:
        print(f"Measuring {name}", flush=True)
        measure(name, arguments.repeats)
    results = {name: cases for name, cases in kit.load_all("accuracy").items() if name in arguments.workloads}
    if arguments.refit:
        results = {name: refit(name, cases) for name, cases in results.items()}
    scores = report(results, arguments.detail)
    if arguments.plot:
        plot(scores, arguments.plot)


if __name__ == "__main__":
    main()
