"""Simulated runs, printed the way each logger prints, so that the truth behind a log is known."""

import datetime
import io
import json
from functools import cache
from typing import NamedTuple

import numpy as np

import simloader
from simloader.api.logged_run import open_log

BEGAN = datetime.datetime(2024, 3, 9, 23, 58, 30)


class Epoch(NamedTuple):
    wait_s: np.ndarray
    time_s: np.ndarray  # includes the wait


@cache
def simulated(batches=200, epochs=2, workers=4, batch_s=2.0, step_s=0.3, spread=0.0, startup_s=5.0):
    run = simloader.simulate(
        samples=batches,
        epochs=epochs,
        num_workers=workers,
        sample_time={"mean": batch_s, "spread": spread},
        step_time=step_s,
        first_batch_time=startup_s,
        every_event=True,
    )
    groups = run.batches.groupby("epoch")
    return tuple(Epoch(rows.wait_s.to_numpy(), (rows.wait_s + rows.step_s).to_numpy()) for _, rows in groups)


def of_waits(waits_s, step_s):
    return (Epoch(np.array(waits_s, dtype=float), np.array(waits_s) + step_s),)


def share(epochs):
    return sum(epoch.wait_s.sum() for epoch in epochs) / sum(epoch.time_s.sum() for epoch in epochs)


def read(content, **settings):
    return open_log(io.BytesIO(content.encode() if isinstance(content, str) else content), **settings)


def rows(run):
    return {label: text for section in run.sections.values() for label, text in section}


def codes(run):
    return {finding.code for finding in run.summary.findings}


def _prints(epochs, every, phase=0, last=False):
    """Epoch number, batches so far in it, and their waits and times, wherever a line is printed."""
    for number, (wait_s, time_s) in enumerate(epochs):
        for count in range(1, len(wait_s) + 1):
            if count % every == phase % every or (last and count == len(wait_s)):
                yield number, count, len(wait_s), wait_s[:count], time_s[:count]


def as_one(epochs):
    return [Epoch(*map(np.concatenate, zip(*epochs, strict=True)))]


def meter(epochs, every=1, first=1, heading="Epoch: [{}]"):
    return "".join(
        f"{heading.format(number)}[{count - 1 + first:>4}/{total}]\tTime {time_s[-1]:6.3f} ({time_s.mean():6.3f})\t"
        f"Data {wait_s[-1]:6.3f} ({wait_s.mean():6.3f})\tLoss {2 / count:.4e} (1.2345e+00)\tAcc@1  12.50 ( 11.72)\n"
        for number, count, total, wait_s, time_s in _prints(epochs, every, phase=1, last=True)
    )


def meter_from_zero(epochs, every=1):
    return meter(epochs, every, first=0)


def timm(epochs, every=1):
    return "".join(
        f"Train: {number} [{count - 1:>4d}/{total} ({100 * count / total:>3.0f}%)]  Loss: 6.94 (6.95)  "
        f"Time: {time_s[-1]:.3f}s, {256 / time_s[-1]:>7.2f}/s  ({time_s.mean():.3f}s, {256 / time_s.mean():>7.2f}/s)  "
        f"LR: 1.000e-05  Data: {wait_s[-1]:.3f} ({wait_s.mean():.3f})\n"
        for number, count, total, wait_s, time_s in _prints(epochs, every, phase=1, last=True)
    )


def metric_logger(epochs, every=1):
    return "".join(
        f"Epoch: [{number}]  [{count - 1:>3}/{total}]  eta: 0:12:03  lr: 0.000100  loss: 6.9078 (6.9101)  "
        f"time: {time_s[-20:].mean():.4f}  data: {wait_s[-20:].mean():.4f}  max mem: 9213\n"
        for number, count, total, wait_s, time_s in _prints(epochs, every, phase=1, last=True)
    )


def mmengine(epochs, every=10, window=10):
    (whole,), lines = as_one(epochs), []
    for number, count, total, _, _ in _prints(epochs, every, last=True):
        recent = slice(max(0, number * total + count - window), number * total + count)
        stamp = "03/09 12:00:01 - mmengine - INFO -"
        lines.append(
            f"{stamp} Epoch(train) [{number + 1}][{count:>4}/{total}]  lr: 1.0000e-03  eta: 1 day, 0:00:02  "
            f"time: {whole.time_s[recent].mean():.4f}  data_time: {whole.wait_s[recent].mean():.4f}  memory: 477\n"
        )
        if count == total:
            lines.append(f"{stamp} Epoch(val) [{number + 1}][10/28]    eta: 0:00:01  time: 0.0796  data_time: 0.0778\n")
            lines.append(
                f"{stamp} Epoch(val) [{number + 1}][28/28]  accuracy/top1: 70.72  data_time: 0.05  time: 0.06\n"
            )
    return "".join(lines)


def _mmcv(epochs, every):
    for number, count, total, wait_s, time_s in _prints(epochs, every):
        sleep_s = 2 / every * (count == every)
        yield number + 1, count, total, wait_s[-every:].mean() + sleep_s, time_s[-every:].mean() + sleep_s


def mmcv(epochs, every=50):
    return "".join(
        f"2024-03-09 12:00:01,123 - mmdet - INFO - Epoch [{epoch}][{count}/{total}]\tlr: 1.978e-03, eta: 8:01:02, "
        f"time: {time_s:.3f}, data_time: {wait_s:.3f}, memory: 5484, loss: 1.2345\n"
        for epoch, count, total, wait_s, time_s in _mmcv(epochs, every)
    )


def mmcv_json(epochs, every=50):
    records = [{"env_info": "sys.platform: linux", "config": "data = dict(samples_per_gpu=2)"}]
    for epoch, count, _, wait_s, time_s in _mmcv(epochs, every):
        position = {"mode": "train", "epoch": epoch, "iter": count, "lr": 2e-05}
        records.append(position | {"data_time": round(wait_s, 5), "loss": 1.5, "time": round(time_s, 5)})
    records.append({"mode": "val", "epoch": 1, "iter": 625, "data_time": 0.9, "time": 1.0})
    return "".join(json.dumps(record) + "\n" for record in records)


def detectron2(epochs, every=20, pause_s=0):
    return "".join(
        f"[{BEGAN + datetime.timedelta(seconds=time_s.sum() + pause_s * (count > total / 2)):%m/%d %H:%M:%S}"
        f" d2.utils.events]:  eta: 5:56:07  iter: {count - 1}  total_loss: 0.9507    time: {time_s[3:].mean():.4f}  "
        f"last_time: {time_s[-1]:.4f}  data_time: {wait_s[-20:].mean():.4f}  last_data_time: {wait_s[-1]:.4f}   "
        "lr: 0.0067932  max_mem: 4212M\n"
        for _, count, total, wait_s, time_s in _prints(as_one(epochs), every)
    )


def detectron2_metrics(epochs, every=20):
    return "".join(
        json.dumps(
            {"data_time": np.median(wait_s[-20:]), "eta_seconds": 9.5, "iteration": count - 1}
            | {"time": np.median(time_s[-20:]), "total_loss": 1.5}
        )
        + "\n"
        for _, count, _, wait_s, time_s in _prints(as_one(epochs), every)
    )


def open_clip(epochs, every=100):
    lines, previous = [], 0
    for number, count, total, wait_s, time_s in _prints(epochs, every, phase=1, last=True):
        since = slice(previous if count > 1 else 0, count)
        lines.append(
            f"2024-03-09,12:00:01 | INFO | Train Epoch: {number} [{count * 256:>7}/{total * 256} (1%)] "
            f"Data (t): {wait_s[since].mean():.3f} Batch (t): {time_s[since].mean():.3f}, 812.4/s, 203.1/s/gpu "
            "LR: 0.000001 Logit Scale: 14.286 Loss: 5.5451 (5.5451)\n"
        )
        previous = count
    return "".join(lines)


def lerobot(epochs, every=200):
    return "".join(
        f"INFO 2024-03-09 12:00:01 ts/train.py:232 step:{count if count < 1000 else f'{count / 1000:.0f}K'} smpl:2K "
        f"ep:3 epch:0.06 loss:6.812 grdn:154.211 lr:1.0e-05 updt_s:{(time_s - wait_s)[-every:].mean():.3f} "
        f"data_s:{wait_s[-every:].mean():.3f}\n"
        for _, count, _, wait_s, time_s in _prints(as_one(epochs), every)
    )


def yolox(epochs, every=10):
    return "".join(
        f"2024-03-09 12:00:01 | INFO     | yolox.core.trainer:261 - epoch: {number + 1}/300, iter: {count}/{total}, "
        f"mem: 7000Mb, iter_time: {time_s[-every:].mean():.3f}s, data_time: {wait_s[-every:].mean():.3f}s, "
        "total_loss: 14.2, size: 640, ETA: 3 days, 1:02:03\n"
        for number, count, total, wait_s, time_s in _prints(epochs, every)
    )


def home_made(epochs, every=1, line="epoch {epoch} step {step} datatime {wait:.4f} steptime {rest:.4f}"):
    return "".join(
        line.format(
            epoch=number, step=count - 1, wait=wait_s[-1], time=time_s[-1], rest=time_s[-1] - wait_s[-1],
            wait_ms=1000 * wait_s[-1], rest_ms=1000 * (time_s[-1] - wait_s[-1]),
            clock=BEGAN + datetime.timedelta(seconds=time_s.sum()),
        ) + "\n"
        for number, count, _, wait_s, time_s in _prints(epochs, every, phase=1)
    )  # fmt: skip


def table(epochs, every=1):
    return "epoch,batch,wait_s,step_s\n" + home_made(epochs, every, "{epoch},{step},{wait:.4f},{rest:.4f}")


def lightning(epochs):
    wait_s, time_s = (sum(epoch[part].sum() for epoch in epochs) for part in (0, 1))
    calls = sum(len(epoch.wait_s) for epoch in epochs)
    actions = [
        ("run_training_epoch", len(epochs), time_s),
        ("[_TrainingEpochLoop].train_dataloader_next", calls, wait_s),
        ("run_training_batch", calls, time_s - wait_s),
        ("[Strategy]SingleDeviceStrategy.training_step", calls, 0.9 * (time_s - wait_s)),
    ]
    cells = [("Action", "Mean duration (s)", "Num calls", "Total time (s)", "Percentage %")]
    cells.append(("Total", "-", 1119, f"{time_s + 60:.5}", "100 %"))
    cells += [
        (name, f"{total / count:.5}", count, f"{total:.5}", f"{100 * total / (time_s + 60):.5}")
        for name, count, total in actions
    ]
    return "FIT Profiler Report\n\n" + "".join(
        "|  " + "\t|  ".join(f"{cell:<15}" for cell in row) + "\t|\n" for row in cells
    )


def _stamped(epochs, every):
    """As `_prints`, with the batches of the whole run and the time of day."""
    before, began_s = np.cumsum([0] + [len(epoch.wait_s) for epoch in epochs]), [0.0]
    began_s += list(np.cumsum([epoch.time_s.sum() for epoch in epochs]))
    for number, count, total, wait_s, time_s in _prints(epochs, every):
        clock = BEGAN + datetime.timedelta(seconds=began_s[number] + time_s.sum())
        yield number, count, total, wait_s, time_s, before[number] + count, clock


def slowfast(epochs, every=10):
    return "".join(
        f"[{clock:%m/%d %H:%M:%S}][INFO] logging.py:  99: json_stats: "
        + json.dumps(
            {"_type": "train_iter_", "dt": time_s[-1], "dt_data": wait_s[-1], "dt_net": time_s[-1] - wait_s[-1]}
            | {"epoch": f"{number + 1}/9", "eta": "1:02:03", "iter": f"{count}/{total}"}
        )
        + "\n"
        for number, count, total, wait_s, time_s, _, clock in _stamped(epochs, every)
    )


def basicsr(epochs, every=10, between_epochs_s=0):
    (whole,), lines = as_one(epochs), []
    for number, _, _, _, _, step, clock in _stamped(epochs, 1):
        wait_s, time_s = (values[(step - 1) // 201 * 201 : step].mean() for values in whole)
        clock += datetime.timedelta(seconds=number * between_epochs_s)
        lines.append(
            f"{clock:%Y-%m-%d %H:%M:%S},042 INFO: [x4_te..][epoch:{number:3d}, iter:{step:8,d}, lr:(2.000e-04,)] "
            f"[eta: 1 day, 2:03:04, time (data): {time_s:.3f} ({wait_s:.3f})] l_pix: 1.0000e-02\n"
        )
    return "".join(lines[every - 1 :: every])


def paddleclas(epochs, every=10):
    return "".join(
        f"ppcls INFO: [Train][Epoch {number + 1}/9][Iter: {count - 1}/{total}]lr(Cosine): 0.01, loss: 2.5, batch_cost: "
        f"{time_s[5 * (count > 5) :].mean():.5f}s, reader_cost: {wait_s[5 * (count > 5) :].mean():.5f}, eta: 0:09:00\n"
        for number, count, total, wait_s, time_s in _prints(epochs, every, phase=1)
    )


def coqui(epochs, every=25):
    return "".join(
        f"\x1b[1m   --> TIME: {clock:%Y-%m-%d %H:%M:%S} -- STEP: {count}/{total} -- GLOBAL_STEP: {step}\x1b[0m\n"
        f"     | > loss_mel: 21.5  (23.25)\n"
        f"     | > step_time: {(time_s - wait_s)[-1]:.4f}  ({(time_s - wait_s).mean()})\n"
        f"     | > loader_time: {wait_s[-1]:.4f}  ({wait_s.mean()})\n\n"
        for _, count, total, wait_s, time_s, step, clock in _stamped(epochs, every)
    )


def paddle(epochs, every=10):
    return "".join(
        f"{clock:%Y-%m-%d %H:%M:%S} [INFO]\t[TRAIN] epoch: {number + 1}, iter: {step}/9000, loss: 0.5, "
        f"batch_cost: {time_s[-every:].mean():.4f}, reader_cost: {wait_s[-every:].mean():.5f}, ips: 9.0 samples/sec"
        " | ETA 00:10:00\n"
        for number, _, _, wait_s, time_s, step, clock in _stamped(epochs, every)
    )


def espnet(epochs, every=20):
    return "".join(
        f"[node7] {clock:%Y-%m-%d %H:%M:%S},{clock.microsecond // 1000:03} (trainer:1) INFO: {number + 1}epoch:train:"
        f"{count - every + 1}-{count}batch: iter_time={wait_s[-every:].mean():.3e}, forward_time=0.1, "
        f"train_time={4 * time_s[-every:].mean():.3f}\n"
        for number, count, _, wait_s, time_s, _, clock in _stamped(epochs, every)
    )


def megatron(epochs, every=10, timers="time (ms) | forward-compute: 50.00 | batch-generator: {:.2f}\n"):
    return "".join(
        f" [{clock:%Y-%m-%d %H:%M:%S}] iteration {step:8d}/    9000 | consumed samples: {step * 8} | "
        f"elapsed time per iteration (ms): {1000 * time_s[-every:].mean():.1f} | number of nan iterations:   0 |\n"
        + timers.format(1000 * wait_s[-every:].mean())
        for _, _, _, wait_s, time_s, step, clock in _stamped(epochs, every)
    )


def megatron_by_rank(epochs, every=10):
    timers = "(min, max) time across ranks (ms):\n    optimizer ....: (1.00, 2.00)\n"
    return megatron(epochs, every, timers + "    batch-generator ......: (0.10, {:.2f})\n")


def dinov2(epochs, every=10, first=0):
    return "".join(
        json.dumps(
            {"iteration": first + count - 1, "iter_time": time_s[-20:].mean(), "data_time": wait_s[-20:].mean()}
            | {"last_layer_lr": 0.0, "total_loss": 9.0}
        )
        + "\n"
        for _, count, _, wait_s, time_s in _prints(as_one(epochs), every, phase=1, last=True)
    )


def mmengine_json(epochs, every=1, window=10):
    (whole,), records = as_one(epochs), []
    for number, count, total, _, _, step, _ in _stamped(epochs, every):
        wait_s, time_s = (values[max(0, step - window) : step].mean() for values in whole)
        position = {"epoch": number + 1, "iter": int(step), "step": int(step)}
        records.append({"lr": 0.1, "data_time": wait_s, "time": time_s, **position})
        if count == total:
            records.append({"acc/top1": 50.0, "data_time": 0.06, "time": 0.1, "step": number + 1})
    return "".join(json.dumps(record) + "\n" for record in records)
