"""A sample's cost by stage, and a scenario in which one stage costs more or less."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from simloader.errors import InputError, quote, suggest
from simloader.scenario.fields import Cost
from simloader.scenario.keys import AnyScenario, ScenarioContent, Stage
from simloader.scenario.units import parse_number

SCALE_STAGE = "scale_stage"
NOT_PLACED = "not placed"
# Stages that the model prices by keys of their own
SAMPLER = "the sampler"
COLD_READS = "reading past the page cache"
HANDOVER_PRICES = {
    "sending the batch": ("send",),
    "receiving the batch": ("receive", "busy", "packed", "crowded"),
    "freeing the batch": ("free",),
}
_CPU_KEYS = ("sample_cpu", "batch_cpu", "refill_cpu")
_WAIT_KEYS = ("sample_wait", "sample_time", "batch_wait", "refill_time")
_MOST_FACTOR = 1000
_ROUNDING = 1e-3  # of shares, as a file holds them


class StageCost(NamedTuple):
    """Seconds are for one sample."""

    stage: Stage
    cpu_s: float
    wait_s: float

    @property
    def total_s(self) -> float:
        return self.cpu_s + self.wait_s


def _with_remainder(stages: tuple[Stage, ...]) -> list[Stage]:
    cpu_left, wait_left = (1 - sum(getattr(each, part) for each in stages) for part in ("cpu_share", "wait_share"))
    cpu_left, wait_left = (left * (left > _ROUNDING) for left in (cpu_left, wait_left))
    others = [stage for stage in stages if stage.name != NOT_PLACED]
    known = next((stage for stage in stages if stage.name == NOT_PLACED), Stage(name=NOT_PLACED, kind="unplaced"))
    return [*others, known.but(cpu_share=known.cpu_share + cpu_left, wait_share=known.wait_share + wait_left)]


def all_costs(scenario: ScenarioContent) -> list[StageCost]:
    data, size, handover = scenario.data, scenario.loader.batch_size, scenario.machine.handover
    shard_samples = data.shard_samples if data.kind == "iterable" else float("inf")
    cpu_s = data.sample_cpu.mean + data.batch_cpu / size + data.refill_cpu.mean / shard_samples
    wait_s = (
        data.sample_wait.mean + data.sample_time.mean + data.batch_wait / size + data.refill_time.mean / shard_samples
    )
    costs = [StageCost(each, each.cpu_share * cpu_s, each.wait_share * wait_s) for each in _with_remainder(data.stages)]
    costs.append(StageCost(Stage(name=SAMPLER, kind="sampler"), data.sampler_cpu, data.sampler_time))
    is_cold, has_workers = scenario.machine.cache == "cold", scenario.loader.num_workers > 0
    costs.append(
        StageCost(Stage(name=COLD_READS, kind="storage"), data.cold_cpu * is_cold, data.cold_wait.mean * is_cold)
    )
    for name, prices in HANDOVER_PRICES.items():
        price_s = getattr(handover, prices[0]).of(*data.shape(size)) * has_workers
        costs.append(StageCost(Stage(name=name, kind="handover"), price_s / size, 0.0))
    return costs


def stage_costs(scenario: ScenarioContent) -> list[StageCost]:
    """The dearest first. Empty for a scenario that knows nothing of its stages."""
    if not (scenario.data.stages or scenario.data.sampler_cpu or scenario.data.sampler_time):
        return []
    return sorted((cost for cost in all_costs(scenario) if cost.total_s > 0), key=lambda cost: -cost.total_s)


def parse_factors(given: object) -> dict[str, float]:
    """From a mapping, from NAME=FACTOR, or from several of those in a list or with semicolons between them."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        parts = [part for text in texts for part in str(text).split(";") if part.strip()]
        pairs = [part.rpartition("=")[::2] for part in parts]
    factors = {}
    for name, factor in pairs:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{quote(given)} names no stage. Write NAME=FACTOR, as in ColorJitter=0.", SCALE_STAGE)
        try:
            factors[name.strip()] = parse_number(factor, 0, _MOST_FACTOR)
        except InputError as error:
            raise error.about(SCALE_STAGE) from None
    return factors


def _find(scenario: ScenarioContent, name: str) -> Stage:
    """By its name, or by a part that only one name has."""
    stages = [cost.stage for cost in all_costs(scenario)]
    found = [stage for stage in stages if stage.name == name]
    found = found or [stage for stage in stages if name.casefold() in stage.name.casefold()]
    if len(found) > 1:
        listed = ", ".join(quote(stage.name) for stage in found[:5])
        raise InputError(f"{quote(name)} fits several stages: {listed}. Give the whole name of one.", SCALE_STAGE)
    if not found and not scenario.data.stages:
        raise InputError(
            "this scenario has no stages. Calibrate the pipeline, or record it with --stages.", SCALE_STAGE
        )
    if not found:
        raise InputError(f"{quote(name)} is no stage. {suggest(name, [stage.name for stage in stages])}", SCALE_STAGE)
    return found[0]


def _scaled_cost(cost: Cost | float, mean_factor: float, spread_factor: float) -> Cost | float:
    """Without the stage that makes some batches slow, the rest is more even."""
    if not isinstance(cost, Cost):
        return cost * mean_factor
    if mean_factor <= _ROUNDING**2:
        return Cost()
    stretch = spread_factor / mean_factor
    if stretch >= 1 or not cost.varies:
        return cost.times(mean_factor)
    usual = sum(cost.values) / max(len(cost.values), 1)
    values = tuple(usual + (value - usual) * stretch for value in cost.values)
    return cost.but(mean=cost.mean * mean_factor, spread=cost.spread * stretch, values=values)


def _scale_loading(scenario: AnyScenario, scaled: Stage, factor: float) -> AnyScenario:
    stages, changes = _with_remainder(scenario.data.stages), dict[str, Cost | float]()
    for part, keys in (("cpu_share", _CPU_KEYS), ("wait_share", _WAIT_KEYS)):
        share = getattr(scaled, part)
        mean_factor = max(0.0, 1 + (factor - 1) * share)
        spread_factor = (
            mean_factor if scaled.spread_share is None or not share else 1 + (factor - 1) * scaled.spread_share
        )
        changes |= {key: _scaled_cost(getattr(scenario.data, key), mean_factor, spread_factor) for key in keys}
        weights = [getattr(each, part) * (factor if each.name == scaled.name else 1) for each in stages]
        stages = [
            each.but(**{part: weight / (sum(weights) or 1)}) for each, weight in zip(stages, weights, strict=True)
        ]
    if scaled.spread_share is not None:
        weights = [(each.spread_share or 0.0) * (factor if each.name == scaled.name else 1) for each in stages]
        stages = [
            each.but(spread_share=weight / sum(weights) if sum(weights) else None)
            for each, weight in zip(stages, weights, strict=True)
        ]
    scenario = scenario.edit(data={**changes, "stages": tuple(stages)})
    # What experiments found were shares of the old cost.
    return scenario.edit(origin={"causes": ()}) if scenario.origin and factor != 1 else scenario


def with_less_loading(scenario: AnyScenario, cpu_s: float, wait_s: float) -> AnyScenario:
    """By so much for each sample."""
    data, changes = scenario.data, dict[str, Cost | float]()
    for keys, saved_s, cost_s in (
        (("sample_cpu", "batch_cpu"), cpu_s, data.sample_cpu.mean + data.batch_cpu / scenario.loader.batch_size),
        (("sample_wait",), wait_s, data.sample_wait.mean),
    ):
        factor = max(0.0, 1 - saved_s / cost_s) if cost_s else 1.0
        changes |= {key: _scaled_cost(getattr(data, key), factor, factor) for key in keys}
    return scenario.edit(data=changes)


def scale_stages(scenario: AnyScenario, factors: Mapping[str, float]) -> AnyScenario:
    for name, factor in factors.items():
        stage, data, handover = _find(scenario, name), scenario.data, scenario.machine.handover
        if stage.name == SAMPLER:
            scenario = scenario.edit(
                data={"sampler_cpu": data.sampler_cpu * factor, "sampler_time": data.sampler_time * factor}
            )
        elif stage.name == COLD_READS:
            scenario = scenario.edit(
                data={"cold_cpu": data.cold_cpu * factor, "cold_wait": _scaled_cost(data.cold_wait, factor, factor)}
            )
        elif stage.name in HANDOVER_PRICES:
            prices = {key: getattr(handover, key).times(factor) for key in HANDOVER_PRICES[stage.name]}
            scenario = scenario.edit(machine={"handover": handover.but(**prices)})
        else:
            scenario = _scale_loading(scenario, stage, factor)
    return scenario
