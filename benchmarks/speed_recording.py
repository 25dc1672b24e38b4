"""A long recording, made up row by row as the meter writes one: a shuffled dataset whose eight workers are too few."""

import json
import random
from collections import defaultdict
from pathlib import Path

from simloader.trace import loop_rows, rows
from simloader.trace.row_lines import line_of

EPOCHS, WORKERS, PREFETCH, BATCH_SIZE, CORES, PID = 10, 8, 2, 32, list(range(16)), 100
LOAD_S, STEP_S, RECEIVE_S, LAUNCH_S = 0.11, 0.01, 0.0004, 0.08
CLOCKED_EVERY, TOTALS_EVERY, VITALS_EVERY = 31, 32, 60  # batches of the loop, or of a worker
BEGAN_S, MEMORY_BYTES = 1000.0, 2**37


def vitals(worker, moment_s):
    return rows.VitalsRow(worker, PID + 1 + worker, moment_s, 2**28, 2**24, 0, 2**36, 2**35, 1, CORES)


def fetch_of(epoch, batch, start_s, indices, luck):
    number, cpu_s = batch // WORKERS, LOAD_S * luck.lognormvariate(0, 0.2)
    queued_s, read_s = luck.uniform(0, 0.001), luck.uniform(0, 0.004)
    fetch = rows.FetchRow(
        *(epoch, batch % WORKERS, number, BATCH_SIZE, start_s, start_s + cpu_s + queued_s + read_s, cpu_s, queued_s),
        transport_s=luck.uniform(0, 1e-4),
        read_bytes=luck.randrange(3_000_000, 4_000_000),
        process_cpu_s=0.01 + cpu_s + number * LOAD_S * 1.03,
        feeder_cpu_s=number * 3e-4,
        sharer_cpu_s=number * 2e-4,
        between_cpu_s=luck.uniform(5e-5, 1e-4),
        indices=indices,
        batch_digest=luck.getrandbits(32) if epoch < 3 and number < 2 else None,
    )
    return fetch if number % 499 else fetch._replace(shape=(2, 602_112 * BATCH_SIZE, 0))


def write_recording(folder, batches, seed=0):
    luck, files, epoch_batches = random.Random(seed), defaultdict(list), batches // EPOCHS
    order, now_s, wait_s, loop = list(range(epoch_batches * BATCH_SIZE)), BEGAN_S, 0.0, files["0-loop"]
    for epoch in range(EPOCHS):
        luck.shuffle(order)
        loop.append(rows.BeginRow(epoch, now_s, now_s + LAUNCH_S, LAUNCH_S / 2, True, False, ""))
        now_s, wait_s = now_s + LAUNCH_S, wait_s + LAUNCH_S
        sent_s, free_s = [now_s] * WORKERS * PREFETCH, [now_s] * WORKERS
        for batch in range(epoch_batches):
            worker, indices = batch % WORKERS, order[batch * BATCH_SIZE : (batch + 1) * BATCH_SIZE]
            fetch = fetch_of(epoch, batch, max(sent_s[batch], free_s[worker]) + 2e-4, indices, luck)
            free_s[worker], ready_s = fetch.end_s, max(now_s, fetch.end_s)
            turn = rows.TurnRow(epoch, batch, batch, worker, fetch.number, sent_s[batch], now_s, ready_s + RECEIVE_S)
            turn = turn._replace(
                receive_s=RECEIVE_S, receipt_start_s=ready_s, receipt_end_s=turn.delivered_s, updates=1
            )
            if not batch % CLOCKED_EVERY:
                turn = turn._replace(next_cpu_s=3e-4, receipt_cpu_s=2e-4, step_cpu_s=STEP_S / 5, step_queued_s=0.0)
            loop.append(turn)
            files[f"0-worker{worker}"] += [fetch] if fetch.number % VITALS_EVERY else [fetch, vitals(worker, now_s)]
            sent_s.append(turn.delivered_s)
            wait_s, now_s = wait_s + turn.delivered_s - now_s, turn.delivered_s + STEP_S * luck.uniform(0.95, 1.05)
            if not (done := epoch * epoch_batches + batch + 1) % TOTALS_EVERY or done == batches:
                loop.append(rows.TotalsRow(BEGAN_S, now_s, done, wait_s, False))
                loop.append(rows.SamplerRow(done, done * 1e-5, 1e-5, 1e-5))
        loop += [rows.EndRow(epoch, now_s, now_s + 0.05, "exhausted"), vitals(-1, now_s)]
        now_s += 0.05
        lines = [(loop_rows.DATA, 12, wait_s), (loop_rows.STEP, 14, now_s - BEGAN_S - wait_s)]
        lines = [loop_rows.LoopLine(kind, "", "train.py", line, loop_rows.USUAL, 0, s, 0.0) for kind, line, s in lines]
        files["profile"].append(loop_rows.LoopRow(BEGAN_S, now_s, lines, (), True, epoch == EPOCHS - 1))
    settings = {"batch_size": BATCH_SIZE, "num_workers": WORKERS, "shuffle": True, "start_method": "fork"}
    loader = (0, "Images", "train.py:12", settings, False, len(order), len(order), 0, 1, "node", PID, 0.0, CORES, "")
    files["loaders"].append(rows.LoaderRow(*loader, sampler="RandomSampler"))
    looks = [rows.MachineRow(BEGAN_S + at, 7.0 * at, 7.0 * at) for at in range(0, round(now_s - BEGAN_S) + 2, 2)]
    launch = rows.LaunchRow("python train.py", "node", 1, "", len(CORES), MEMORY_BYTES, MEMORY_BYTES, tuple(CORES))
    files["../launch"] = [launch, *looks, rows.ExitRow(0)]
    (process := Path(folder, "node", f"node-{PID}")).mkdir(parents=True)
    Path(folder, rows.MANIFEST).write_text(json.dumps({"format": rows.FORMAT, "version": rows.VERSION}))
    for name, listed in files.items():
        (process / f"{name}.jsonl").write_text("".join(map(line_of, listed)))
