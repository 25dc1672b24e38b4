"""A calibration: the schedule's passes, and the facts around them, written down as a recording."""

import pickle
import time
from typing import Any

from simloader.capture.requests import Finish, GiveBatch, PipelineFacts
from simloader.errors import own_batches_error
from simloader.probe.jobs import StepSource
from simloader.probe.schedule import FOR_ANY_QUESTION, STEP_SHARE, Aim, Schedule
from simloader.probe.supervisor import Supervisor
from simloader.scenario.schema import Loader
from simloader.trace.rows import CalibrationRow


def measure(
    supervisor: Supervisor,
    settings: dict[str, Any],
    budget_s: float,
    step_here: StepSource | None = None,
    aim: Aim = FOR_ANY_QUESTION,
    competing_steps: int = 0,
) -> CalibrationRow:
    """`settings` are the user's, and those of the loader apply. `step_here` is timed in this process.

    A stopped program takes `competing_steps` more steps beside workers, where its step needs the same cores.
    """
    pipeline = supervisor.open({key: value for key, value in settings.items() if key in Loader.model_fields})
    if "batch_size" in settings and not pipeline.is_batched:
        raise own_batches_error(settings["batch_size"])
    if pipeline.reader:
        supervisor.progress(pipeline.reader, None)
    passes_s = budget_s * (1 - STEP_SHARE) if step_here else budget_s
    supervisor.launch.note_machine()
    schedule = Schedule(supervisor, pipeline, supervisor.launch.host, passes_s, budget_s, aim)
    facts = schedule.measure()
    supervisor.launch.note_machine()
    facts |= supervisor.ask(Finish())
    if competing_steps:
        schedule.compete_in_program(competing_steps)
    if step_here is not None:
        supervisor.progress("Timing the training step", 1 - STEP_SHARE)
        began_s = time.monotonic()
        facts |= _time_here(supervisor, step_here, pipeline, budget_s * STEP_SHARE)
        facts["measured_s"] += time.monotonic() - began_s
    return CalibrationRow(
        source=pipeline.name,
        loader=pipeline.settings if pipeline.is_batched else pipeline.settings | {"batch_size": None},
        shard_samples=pipeline.shard_samples,
        is_batched=pipeline.is_batched,
        open_files=pipeline.open_files,
        **facts,
    )


def _time_here(supervisor: Supervisor, source: StepSource, pipeline: PipelineFacts, seconds: float) -> dict[str, Any]:
    """The caller's own process has the model and the accelerator, which a forked one cannot use."""
    from simloader.capture.passes.pass_loop import time_step
    from simloader.capture.recorder import Recorder
    from simloader.probe.step_source import make_step

    batch, request = pickle.loads(supervisor.ask(GiveBatch())), supervisor.step_request(seconds)
    step = make_step(source, pipeline.settings["batch_size"] if pipeline.is_batched else None)
    recorder = Recorder(supervisor.launch.config()._replace(live_folder=""), [], passes_only=True)
    recorder.install()
    try:
        return time_step(step, batch, request, lambda _: None)
    finally:
        recorder.uninstall()
