"""Runs a scenario event by event and gathers its trace."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import simpy

from simloader.engine.accelerator import Barrier
from simloader.engine.draws import FoldedStreams, RandomStreams, is_random
from simloader.engine.fetch_plan import Demand, Plan, draw_demand, make_plan, mix_of
from simloader.engine.layout import count_batches
from simloader.engine.node import Node
from simloader.engine.peers import Peers, with_mean_load
from simloader.engine.rates import Mix, RateTable, rounded, shared_table
from simloader.engine.signals import Process
from simloader.engine.trainer import Rank
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Columns, Trace, batch_table

MAX_BATCHES = 5_000_000
MAX_PROCESSES = 200_000
_MAX_USAGE_BATCHES = 200_000
_OBJECTS_A_COLLECTION = 50_000
_ROUNDING_S = 1e-10  # a shorter difference of event times is rounding


@dataclass(frozen=True)
class Excerpt:
    """The part of a run that is simulated, and its draws. None stands for the scenario's own."""

    rank_samples: int | None = None
    nodes: int | None = None
    epochs: tuple[int, ...] | None = None  # the trace numbers them from 0
    replica: int = 0  # another one has other draws
    exact_rare_events: bool = False  # meets exactly its share of rare events, so that it can stand for other runs
    is_folded: bool = False  # one rank is simulated, and stands for all
    exact_mean_costs: bool = False  # of a folded run: each epoch's costs have exactly their mean
    middle: tuple[int, int] | None = None  # and so have the batches between these, for the simulated rank
    first_samples: int | None = None  # in place of `rank_samples`, for the first of the epochs

    def ranks(self, scenario: Scenario) -> int:
        return (self.nodes or scenario.trainer.nodes) * scenario.trainer.ranks_per_node


def simulate_events(scenario: Scenario, excerpt: Excerpt | None = None) -> Trace:
    with _rare_collections():
        return _Simulation(scenario, excerpt or Excerpt()).run()


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Batches in flight outlive Python's young generations, which sets off passes over every object there is."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _OBJECTS_A_COLLECTION:
        yield
        return
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(usual[0])


def validation_scenario(scenario: Scenario) -> Scenario:
    return scenario.edit(
        data={"samples": scenario.trainer.validation_samples},
        loader={"shuffle": False, "drop_last": False},
        trainer={"max_batches": None},
    )


def _check_size(scenario: Scenario, rank_samples: int, passes: int) -> int:
    trainer, workers = scenario.trainer, scenario.loader.num_workers
    if trainer.ranks * workers > MAX_PROCESSES:
        raise InputError(
            f"{trainer.ranks:,} ranks of {workers:,} workers exceed the limit of {MAX_PROCESSES:,} workers "
            "in all. Lower ranks or num_workers."
        )
    batches = count_batches(scenario, rank_samples)[0]
    if batches == 0:
        raise InputError(
            f"drop_last leaves no batch: no worker's share fills one of {scenario.loader.batch_size}. "
            "Lower batch_size or num_workers, or turn drop_last off."
        )
    batches += trainer.validation_samples // trainer.ranks // scenario.loader.batch_size
    batches *= passes
    if batches > MAX_BATCHES:
        raise InputError(
            f"This needs {batches:,} batches simulated one by one; the limit is {MAX_BATCHES:,}. "
            "Lower samples, epochs or ranks."
        )
    return batches


class _Simulation:
    def __init__(self, scenario: Scenario, excerpt: Excerpt) -> None:
        self._scenario = scenario
        self._excerpt = excerpt
        self._rank_samples = excerpt.rank_samples or scenario.rank_samples
        self._epoch_numbers = excerpt.epochs or range(scenario.trainer.epochs)
        ranks, nodes = excerpt.ranks(scenario), excerpt.nodes or scenario.trainer.nodes
        trainer = scenario.trainer
        self._copies, self._drawn_ranks = 1, ranks
        if excerpt.is_folded:
            self._copies, self._drawn_ranks = trainer.ranks_per_node, ranks if is_random(scenario) else 1
            ranks = nodes = 1
        keep_usage = _check_size(scenario, self._rank_samples, ranks * len(self._epoch_numbers)) <= _MAX_USAGE_BATCHES
        self._env = env = simpy.Environment(0.0)
        # Twice the workers: persistent ones may still be busy when a validation loader starts.
        self._most_jobs = trainer.ranks_per_node // self._copies * max(scenario.loader.num_workers, 1)
        self._most_jobs *= 2 if trainer.validation_samples else 1
        idle = RateTable(scenario.machine, math.inf, Mix(1.0, 0.0, 0.0, 1.0), 0)
        self._nodes = [Node(env, idle, keep_usage and number == 0) for number in range(nodes)]
        barrier = Barrier(env, ranks)
        self._ranks = [
            Rank(env, self._nodes[rank // trainer.ranks_per_node], scenario, rank, barrier) for rank in range(ranks)
        ]
        self._epoch_ends_s: list[float] = []
        self._validations_s: list[float] = []

    def run(self) -> Trace:
        # Running until the end of training makes a deadlock in the model raise instead of passing silently.
        self._env.run(self._env.process(self._epochs()))
        usage = np.array(self._nodes[0].usage or []).reshape(-1, 3)
        work_s = self._validation_work_s() if self._validations_s and self._scenario.trainer.step_time.mean else None
        return Trace(
            kind="simulated",
            other_work_s=() if work_s is None else (work_s,) * len(self._validations_s),
            other_idle_s=() if work_s is None else tuple(max(0.0, each_s - work_s) for each_s in self._validations_s),
            batches=self._batch_table(),
            epoch_ends_s=tuple(self._epoch_ends_s),
            spans=tuple(span for rank in self._ranks for span in rank.spans),
            usage=dict(zip(("time_s", "cores", "storage"), usage.T, strict=True)) if len(usage) else {},
        )

    def _validation_work_s(self) -> float:
        second = validation_scenario(self._scenario)
        return count_batches(second, second.rank_samples)[0] * second.trainer.validation_step_time

    def _epochs(self) -> Process[None]:
        env, scenario = self._env, self._scenario
        for position, epoch in enumerate(self._epoch_numbers):
            samples = self._rank_samples if position else self._excerpt.first_samples or self._rank_samples
            draws = self._draws(epoch, self._drawn_ranks)
            if len(draws) > len(self._ranks):
                folded = FoldedStreams(draws, self._excerpt.exact_mean_costs)
                has_new_workers = not (position and scenario.loader.persistent_workers)
                of_all = draw_demand(scenario, samples, epoch, folded)
                demands = [with_mean_load(of_all, self._excerpt.middle or ())]
                peers = Peers(env, scenario, of_all, demands[0], folded, has_new_workers)
            else:
                demands, peers = [draw_demand(scenario, samples, epoch, each) for each in draws], None
            plans = zip(self._plans(scenario, demands), draws, strict=False)
            yield env.all_of([env.process(rank.train(position, plan, own, peers)) for (rank, plan), own in plans])
            if scenario.trainer.validation_samples:
                second, began_s = validation_scenario(scenario), env.now
                draws = self._draws(epoch, len(self._ranks))
                demands = [draw_demand(second, second.rank_samples, epoch, each) for each in draws]
                yield env.all_of(
                    [env.process(rank.validate(second, plan)) for rank, plan in self._plans(second, demands)]
                )
                self._validations_s.append(env.now - began_s)
            self._epoch_ends_s.append(env.now)

    def _draws(self, epoch: int, ranks: int) -> list[RandomStreams]:
        seed, excerpt = self._scenario.trainer.seed, self._excerpt
        return [RandomStreams(seed, excerpt.replica, epoch, rank, excerpt.exact_rare_events) for rank in range(ranks)]

    def _plans(self, scenario: Scenario, demands: list[Demand]) -> list[tuple[Rank, Plan]]:
        mix, streams = mix_of(scenario, demands[0]), demands[0].streams
        if self._excerpt.exact_mean_costs:
            mix, streams = rounded(mix, streams)
        table = shared_table(scenario.machine, streams, mix, self._most_jobs, self._copies)
        for node in self._nodes:
            node.set_workload(table)
        return [(rank, make_plan(scenario, demand, mix)) for rank, demand in zip(self._ranks, demands, strict=False)]

    def _batch_table(self) -> Columns:
        tables = [table for rank in self._ranks for table in rank.tables]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        columns["step_s"] = columns.pop("stepped_s") - columns["delivered_s"]
        columns["wait_s"] = columns["delivered_s"] - columns["asked_s"]
        accounted_s = columns["read_s"] + columns["cpu_s"] + columns["core_wait_s"]
        columns["delay_s"] = columns["ready_s"] - columns["started_s"] - accounted_s
        columns["cpu_s"] = columns["cpu_s"] - columns["send_s"]
        for name in ("wait_s", "delay_s", "core_wait_s", "read_s", "idle_s", "peers_s"):
            columns[name] = np.where(columns[name] < _ROUNDING_S, 0.0, columns[name])
        return batch_table(columns)
