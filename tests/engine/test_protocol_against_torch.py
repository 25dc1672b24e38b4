"""The engine against the real DataLoader, with no clock involved.

The engine runs with random costs, which fixes an order in which workers finish. Real workers are then
released one at a time in that order. Both must dispatch the same tasks to the same workers, and deliver the
same batches in the same order.
"""

import inspect
import multiprocessing
import threading

import pytest
from torch.utils.data import DataLoader, IterableDataset, dataloader, get_worker_info
from torch.utils.data._utils import fetch

from simloader import Scenario
from simloader.engine import loader as engine_loader
from simloader.engine.simulation import simulate_events

PATIENCE_S = 60


class Shards(IterableDataset):
    def __init__(self, samples, shard_samples):
        self.shards = [range(start, min(start + shard_samples, samples)) for start in range(0, samples, shard_samples)]

    def __iter__(self):
        worker = get_worker_info()
        for shard in self.shards[worker.id :: worker.num_workers] if worker else self.shards:
            yield from shard


def who_and_how_many(samples):
    return get_worker_info().id if get_worker_info() else -1, len(samples)


def run_engine(scenario, monkeypatch):
    finished, dispatched = [], []
    put, send = engine_loader.Inbox.put, engine_loader.Worker.assign
    monkeypatch.setattr(
        engine_loader.Inbox, "put", lambda self, batch: (finished.append(batch.worker), put(self, batch))
    )
    monkeypatch.setattr(
        engine_loader.Worker, "assign", lambda self, task: (dispatched.append((task, self._number)), send(self, task))
    )
    batches = simulate_events(scenario).batches
    return finished, dispatched, list(zip(batches["worker"].tolist(), batches["samples"].tolist(), strict=True))


def run_torch(scenario, finishing_order, monkeypatch):
    settings, data = scenario.loader, scenario.data
    gates = [multiprocessing.get_context("fork").Semaphore(0) for _ in range(settings.num_workers)]
    arrived, dispatched, stuck = threading.Semaphore(0), [], []
    iterator_class = dataloader._MultiProcessingDataLoaderIter
    put_index, get_data = iterator_class._try_put_index, iterator_class._get_data

    def note_dispatch(iterator):
        task = iterator._send_idx
        put_index(iterator)
        if iterator._send_idx > task:
            dispatched.append((task, iterator._task_info[task][0]))

    def note_arrival(iterator):
        message = get_data(iterator)
        if isinstance(message[0], int):
            arrived.release()
        return message

    def hold_fetches(worker):
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            fetcher.fetch = lambda self, index, go=fetcher.fetch: gates[worker].acquire() and go(self, index)

    def release_in_order():
        for worker in finishing_order:
            gates[worker].release()
            if not arrived.acquire(timeout=PATIENCE_S):
                stuck.append(worker)
                return

    monkeypatch.setattr(iterator_class, "_try_put_index", note_dispatch)
    monkeypatch.setattr(iterator_class, "_get_data", note_arrival)
    extra = {"multiprocessing_context": "fork", "timeout": PATIENCE_S} if settings.num_workers else {}
    loader = DataLoader(
        Shards(data.samples, data.shard_samples) if data.kind == "iterable" else range(data.samples),
        batch_size=settings.batch_size,
        drop_last=settings.drop_last,
        collate_fn=who_and_how_many,
        worker_init_fn=hold_fetches,
        **settings.arguments(),
        **extra,
    )
    releaser = threading.Thread(target=release_in_order, daemon=True)
    releaser.start()
    delivered = [tuple(batch) for _ in range(scenario.trainer.epochs) for batch in loader]
    releaser.join()
    assert not stuck
    return dispatched, delivered


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("kind", ["map", "iterable"])
@pytest.mark.parametrize(
    "settings",
    [
        {"num_workers": 0, "drop_last": True},
        {"num_workers": 1, "prefetch_factor": 1},
        {"num_workers": 3, "prefetch_factor": 2},
        {"num_workers": 3, "prefetch_factor": 1, "drop_last": True, "seed": 1},
        {"num_workers": 4, "prefetch_factor": 3, "epochs": 2, "seed": 2},
        {"num_workers": 2, "epochs": 3, "persistent_workers": True, "drop_last": True},
        {"num_workers": 4, "epochs": 2, "persistent_workers": True, "shard_samples": 25, "seed": 3},
        {"num_workers": 5, "samples": 7, "shard_samples": 4},
    ],
    ids=str,
)
def test_same_dispatch_and_delivery(settings, kind, in_order, monkeypatch):
    if not in_order and "in_order" not in inspect.signature(DataLoader).parameters:
        pytest.skip("this torch has no in_order")
    base = {"samples": 61, "batch_size": 3, "shard_samples": 8, "step_time": 0.3}
    scenario = Scenario().replace(kind=kind, in_order=in_order, sample_time={"mean": 1, "spread": 3}, **base | settings)
    finishing_order, dispatched, delivered = run_engine(scenario, monkeypatch)
    assert delivered
    assert run_torch(scenario, finishing_order, monkeypatch) == (dispatched, delivered)
