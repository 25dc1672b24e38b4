"""What an answer rests on: the things that were measured, and those that were assumed."""

from collections.abc import Iterator

from simloader.advice.experiments.uncertainty import find_extrapolations
from simloader.advice.findings.carried_over import node_findings
from simloader.advice.findings.in_prediction import Extrapolated
from simloader.scenario.schema import Origin, Scenario
from simloader.scenario.units import format_amount, format_seconds, plural
from simloader.trace.summary import Summary
from simloader.views.text import at_most


def _pipeline(origin: Origin) -> str:
    when = f" on {origin.date[:10]}" if origin.date else ""
    system = f" ({origin.system})" if origin.system else ""
    return (
        f"What loading a sample costs, from {plural(origin.samples_seen, 'sample')} in "
        f"{format_seconds(origin.measured_s)}{when}, on a machine with {plural(origin.cores or 0, 'core')}{system}."
    )


def measured_facts(summary: Summary, scenario: Scenario | None) -> Iterator[str]:
    if summary.kind != "simulated":
        idle = "" if summary.accelerator_idle_s is None else ", and the accelerator's idle time"
        yield f"The run's time and its waits for data{idle}, in a real run."
    if scenario and scenario.origin and scenario.origin.cores:
        yield _pipeline(scenario.origin)
        if scenario.has_measured_step:
            device = scenario.origin.device
            where = ", by the host's clock" if device in ("", "host") else f" on {device}"
            yield f"The training step{where}: {format_seconds(scenario.trainer.step_s)}."


def assumed_facts(summary: Summary, scenario: Scenario | None, gpu_price: float | None) -> Iterator[str]:
    """`scenario` is the one that the gains were simulated on."""
    if summary.kind == "simulated":
        yield "The run itself was not made: every figure here is a simulation's."
    elif scenario:
        yield "The gains are simulated, on a model that was fitted to this run."
    if at_most(summary):
        yield "The accelerator was not timed. It may work while the loop waits, so the loss and the gains are bounds."
    if scenario:
        if scenario.origin is None:
            yield "What loading and training cost was typed in, and not measured."
        elif summary.kind == "simulated" and scenario.trainer.step_s and not scenario.has_measured_step:
            yield f"The training step takes {format_seconds(scenario.trainer.step_s)}."
        yield from scenario.origin.notes if scenario.origin else ()
        yield from (each.sentence for each in node_findings(scenario))
        if beyond := find_extrapolations(scenario):
            yield Extrapolated(tuple(beyond)).sentence
    if gpu_price is not None:
        yield f"Each rank has one accelerator, which costs {format_amount(gpu_price)} an hour, busy or idle."
