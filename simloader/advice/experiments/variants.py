"""Copies of a scenario with one kind of cost scaled: the experiments that advice runs on the model."""

from simloader.engine.layout import busy_workers
from simloader.scenario.fields import Cost
from simloader.scenario.scaling import scaled_fields
from simloader.scenario.schema import MAX_WORKERS, Scenario
from simloader.scenario.typical import startup_of


def scale_cpu(scenario: Scenario, factor: float) -> Scenario:
    return scenario.edit(
        data=scaled_fields(scenario.data, factor, "sample_cpu", "batch_cpu", "refill_cpu"),
        machine=scaled_fields(scenario.machine, factor, "fault_time"),
    )


def scale_storage(scenario: Scenario, factor: float) -> Scenario:
    storage = scenario.machine.storage
    rates = scaled_fields(storage, 1 / factor, "stream_rate", "total_rate", "total_reads")
    times = scaled_fields(storage, factor, "latency", "slow_read_time")
    return scenario.edit(
        data=scaled_fields(scenario.data, factor, "sample_wait", "cold_wait", "cold_cpu", "batch_wait"),
        machine={"storage": storage.but(**times, **rates)},
    )


def scale_delay(scenario: Scenario, factor: float) -> Scenario:
    return scenario.edit(data=scaled_fields(scenario.data, factor, "sample_time", "refill_time"))


def scale_sampler(scenario: Scenario, factor: float) -> Scenario:
    return scenario.edit(data=scaled_fields(scenario.data, factor, "sampler_cpu", "sampler_time"))


def scale_handover(scenario: Scenario, factor: float) -> Scenario:
    handover = scenario.machine.handover
    prices = scaled_fields(handover, factor, *type(handover).model_fields)
    return scenario.edit(machine={"handover": handover.but(**prices)})


def scale_startup(scenario: Scenario, factor: float) -> Scenario:
    data, startup = scenario.data, startup_of(scenario)
    costs = scaled_fields(startup, factor, "launch_cpu", "boot_cpu", "boot_time", "stop_cpu", "stop_time")
    names = ["first_batch_cpu", "first_batch_time", "shuffle_cpu"]
    if data.kind == "iterable" and data.sharding == "skip":
        names.append("discard_share")
    known = scenario.machine.startup
    return scenario.edit(
        data=scaled_fields(data, factor, *names),
        machine={"startup": known and known | {scenario.loader.start_method: startup.but(**costs)}},
    )


def scale_step(scenario: Scenario, factor: float) -> Scenario:
    return scenario.edit(trainer=scaled_fields(scenario.trainer, factor, "step_time", "step_cpu", "launch_time"))


def scale_machine(scenario: Scenario, factor: float) -> Scenario:
    """Everything that runs on a core, as when the machine itself is faster or slower."""
    slower = scale_startup(scale_handover(scale_cpu(scenario, factor), factor), factor)
    return slower.edit(
        data={"discard_share": scenario.data.discard_share}, trainer=scaled_fields(scenario.trainer, factor, "step_cpu")
    )


def without_warm_up(scenario: Scenario) -> Scenario:
    """The steady state, which is what advice is for: a longer run pays a slow first step only once."""
    return scenario.edit(trainer={"first_step_time": 0.0})


def with_safe_start(scenario: Scenario) -> Scenario:
    """Spawned workers, where forked ones are known to hang."""
    would_hang = scenario.data.hangs_after_fork and scenario.loader.start_method == "fork"
    return scenario.edit(loader={"start_method": "spawn"}) if would_hang else scenario


def without_stragglers(scenario: Scenario) -> Scenario:
    """Every batch costs the mean, and no read gets stuck."""
    even = {name: Cost(mean=cost.mean) for name, cost in scenario.data if isinstance(cost, Cost) and cost.varies}
    return scenario.edit(data=even, machine={"storage": scenario.machine.storage.but(slow_read_chance=0.0)})


def is_short_of_shards(scenario: Scenario) -> bool:
    """Whether twice the workers would find no more to read than the present ones."""
    workers = scenario.loader.num_workers
    doubled = scenario.edit(loader={"num_workers": 2 * workers})
    return scenario.data.sharding == "shards" and 0 < busy_workers(doubled) <= workers


def with_more_shards(scenario: Scenario) -> Scenario:
    """As many as anyone has workers, each refilled as before."""
    return scenario.edit(data={"shards": min(scenario.data.samples, MAX_WORKERS * scenario.trainer.ranks)})


def with_split_stream(scenario: Scenario) -> Scenario:
    """As if the dataset divided its samples among the workers."""
    split = scenario.edit(data={"sharding": "even"}) if scenario.data.sharding == "none" else scenario
    return split.edit(origin={"split": "proven"}) if split.origin else split


def with_more_workers(scenario: Scenario) -> Scenario:
    """Twice as many at work, which may take more shards."""
    if scenario.holds_workers:
        scenario = with_split_stream(scenario)
    if is_short_of_shards(scenario):
        workers = min(max(2 * busy_workers(scenario), scenario.loader.num_workers), MAX_WORKERS)
        return with_more_shards(scenario).edit(loader={"num_workers": workers})
    return scenario.edit(loader={"num_workers": min(max(2, 2 * scenario.loader.num_workers), scenario.most_workers)})


def with_free_loader(scenario: Scenario) -> Scenario:
    """The run if batches cost nothing: the bound on what any change to the loader can gain."""
    data = scenario.data
    kept = ("kind", "samples", "sharding", "shard_samples", "shards", "tensor_bytes")
    free = scenario.but(data=type(data)().but(**{name: getattr(data, name) for name in kept}))
    return scale_cpu(scale_startup(scale_handover(free, 0.0), 0.0), 0.0)
