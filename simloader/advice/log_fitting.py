"""Whether a log tells enough for a scenario, and what has to be assumed for one."""

from simloader.advice.logged import Assessment
from simloader.engine.simulation import simulate_events
from simloader.errors import InputError
from simloader.fit.logged import Starved, fit_logged
from simloader.scenario.schema import Loader, Scenario
from simloader.scenario.units import plural
from simloader.trace.logged import Meaning

_MEASURE = "Measure the pipeline instead: simloader calibrate --dataset FILE.py:NAME"


def starved_loop(assessment: Assessment) -> Starved:
    """Raises InputError, naming what is missing."""
    log, settled, step_s = assessment.timed_log, assessment.settled, assessment.step_s
    if not log.has_totals:
        raise InputError(f"No scenario can be fitted: this log does not tell how long the loop waited. {_MEASURE}")
    if log.logger.meaning is Meaning.TOTAL:
        raise InputError(f"No scenario can be fitted: totals mix start-up, validation and training. {_MEASURE}")
    if not assessment.is_starved:
        reason = (
            "the loop hardly waited, so the log hides what a batch costs" if len(settled) else "it ends in start-up"
        )
        raise InputError(f"No scenario can be fitted: {reason}. {_MEASURE}")
    missing = ["--num-workers"] * (assessment.workers.count is None) + ["--step-time"] * (step_s is None)
    if missing or step_s is None or assessment.workers.count is None:
        raise InputError(f"The log tells too little for a scenario. Give the logged run's {' and '.join(missing)}.")
    change = assessment.change
    if change and change.before.mean_wait_s > change.after.mean_wait_s and not assessment.matters(settled):
        settled = change.before
    return Starved(log, settled, step_s, assessment.workers.count)


def fit_log(assessment: Assessment) -> Scenario:
    starved, given, stated = starved_loop(assessment), assessment.settings, assessment.log.stated
    assumptions, settings = [], {}
    if assessment.workers.source == "period":
        assumptions.append(f"Assumed: {plural(starved.workers, 'worker')}, because stalls recur at that period.")
    for name in ("batch_size", "prefetch_factor"):
        values = [given[name]] if name in given else stated.get(name, ())
        settings[name] = values[0] if len(values) == 1 else getattr(Loader(), name)
        if len(values) != 1:
            assumptions.append(f"Assumed: {name} = {settings[name]}. Give --{name.replace('_', '-')} if you know it.")
    if assessment.change:
        part = "later" if starved.settled is assessment.change.after else "earlier"
        assumptions.append(f"The waits change within the run, and the scenario is fitted to the {part} part.")
    if not assessment.log.has_each_batch:
        assumptions.append("The step is the logged time less the wait. An accelerator's real step may be longer.")
    scenario = fit_logged(starved, settings, assumptions, simulate_events)
    # The log is one rank's, and its step already includes meeting the others.
    return scenario.replace(**{name: value for name, value in given.items() if name not in ("ranks", "nodes")})
