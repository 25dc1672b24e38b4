"""Runs a scenario event by event and gathers its trace."""

from collections.abc import Iterator

import numpy as np
import simpy

from simloader.engine.draws import Luck
from simloader.engine.layout import count_batches
from simloader.engine.node import Node
from simloader.engine.plan import Plan, draw_demand, make_plan, mix_of
from simloader.engine.rates import RateTable
from simloader.engine.trainer import ROW, Meeting, Rank
from simloader.engine.worker import Process
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Columns, Floats, Trace, batch_table

MAX_BATCHES = 5_000_000
MAX_PROCESSES = 200_000
_MAX_USAGE_BATCHES = 200_000


def simulate_events(
    scenario: Scenario, replica: int = 0, rank_samples: int | None = None, is_even: bool = False
) -> Trace:
    """The trace of one run. Another `replica` has other luck; `rank_samples` shortens the epochs.

    An `is_even` run meets exactly its share of rare events, so that it can stand for others.
    """
    return _Simulation(scenario, replica, rank_samples or scenario.rank_samples, is_even).run()


def validation_scenario(scenario: Scenario) -> Scenario:
    return scenario.edit(
        data={"samples": scenario.trainer.validation_samples},
        loader={"shuffle": False, "drop_last": False},
        trainer={"max_batches": None},
    )


def _check_size(scenario: Scenario, rank_samples: int) -> int:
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
    batches *= trainer.ranks * trainer.epochs
    if batches > MAX_BATCHES:
        raise InputError(
            f"This needs {batches:,} batches simulated one by one; the limit is {MAX_BATCHES:,}. "
            "Lower samples, epochs or ranks."
        )
    return batches


class _Simulation:
    def __init__(self, scenario: Scenario, replica: int, rank_samples: int, is_even: bool) -> None:
        keep_usage = _check_size(scenario, rank_samples) <= _MAX_USAGE_BATCHES
        self._scenario = scenario
        self._replica = replica
        self._is_even = is_even
        self._rank_samples = rank_samples
        self._env = env = simpy.Environment(0.0)
        trainer = scenario.trainer
        # Twice the workers: persistent ones may still be busy when a validation loader starts.
        self._most_jobs = trainer.ranks_per_node * max(scenario.loader.num_workers, 1)
        self._most_jobs *= 2 if trainer.validation_samples else 1
        self._nodes = [
            Node(env, scenario.machine, self._most_jobs, keep_usage and number == 0) for number in range(trainer.nodes)
        ]
        meeting = Meeting(env, trainer.ranks)
        self._ranks = [
            Rank(env, self._nodes[rank // trainer.ranks_per_node], scenario, rank, meeting)
            for rank in range(trainer.ranks)
        ]
        self._epoch_ends_s: list[float] = []
        self._rows: list[Floats] = []

    def run(self) -> Trace:
        # Running until the end of training makes a deadlock in the model raise instead of passing silently.
        self._env.run(self._env.process(self._epochs()))
        usage = np.array(self._nodes[0].usage or []).reshape(-1, 3)
        return Trace(
            kind="simulated",
            batches=self._batch_table(),
            epoch_ends_s=tuple(self._epoch_ends_s),
            spans=tuple(span for rank in self._ranks for span in rank.spans),
            usage=dict(zip(("time_s", "cores", "storage"), usage.T, strict=True)) if len(usage) else {},
        )

    def _epochs(self) -> Process[None]:
        env, scenario = self._env, self._scenario
        for epoch in range(scenario.trainer.epochs):
            plans = self._plans(scenario, self._rank_samples, epoch)
            yield env.all_of([env.process(rank.train(epoch, plan, luck)) for rank, plan, luck in plans])
            if scenario.trainer.validation_samples:
                second = validation_scenario(scenario)
                plans = self._plans(second, second.rank_samples, epoch)
                yield env.all_of([env.process(rank.validate(second, plan)) for rank, plan, _ in plans])
            self._epoch_ends_s.append(env.now)
            for rank in self._ranks:
                self._rows.append(np.array(rank.rows))
                rank.rows.clear()

    def _plans(self, scenario: Scenario, rank_samples: int, epoch: int) -> Iterator[tuple[Rank, Plan, Luck]]:
        table = None
        for number, rank in enumerate(self._ranks):
            luck = Luck(scenario.trainer.seed, self._replica, epoch, number, is_even=self._is_even)
            demand = draw_demand(scenario, rank_samples, epoch, luck)
            if table is None:
                table = RateTable(scenario.machine, demand.streams, mix_of(scenario, demand), self._most_jobs)
                for node in self._nodes:
                    node.set_workload(table)
            yield rank, make_plan(scenario, demand, table.mix), luck

    def _batch_table(self) -> Columns:
        columns = dict(zip(ROW, np.concatenate(self._rows).T, strict=True))
        columns["wait_s"] = columns["delivered_s"] - columns["asked_s"]
        accounted_s = columns["read_s"] + columns["cpu_s"] + columns["core_wait_s"]
        columns["delay_s"] = columns["ready_s"] - columns["started_s"] - accounted_s
        columns["send_s"] = columns["cpu_s"] * columns.pop("send_share")
        columns["cpu_s"] = columns["cpu_s"] - columns["send_s"]
        for name in ("wait_s", "delay_s", "core_wait_s", "read_s"):
            columns[name] = np.where(columns[name] < 1e-10, 0.0, columns[name])
        return batch_table(columns)
