"""Endless training jobs that mostly sleep, so that a busy machine changes little.

python jobs.py reads a line of settings for each job, forks it, and prints its process id once it trains.
"""

import json
import os
import select
import signal
import socket
import sys
import threading
import time
import warnings

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

warnings.filterwarnings("ignore")


class Sleepy:
    def __init__(self, batches, load_s, stuck_from=None, server=None):
        self.batches, self.load_s, self.stuck_from, self.server = batches, load_s, stuck_from, server
        self.connection, self.sleep = None, time.sleep

    def __len__(self):
        return self.batches

    def __getitem__(self, index):
        if self.stuck_from is not None and index >= self.stuck_from:
            threading.Event().wait()
        if self.server:
            # With a timeout, as every HTTP client has, Python waits for the answer as it does for a task.
            self.connection = self.connection or socket.create_connection(self.server, timeout=60)
            self.connection.sendall(b"?")
            self.connection.recv(1)
        else:
            self.sleep(self.load_s)
        return torch.zeros(4)


class OneShard(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples if get_worker_info().id == 0 else ())


def serve_slowly(delay_s):
    def answer(connection):
        while connection.recv(1):
            time.sleep(delay_s)
            connection.sendall(b"!")

    server = socket.create_server(("127.0.0.1", 0))
    if not os.fork():
        while True:
            threading.Thread(target=answer, args=[server.accept()[0]]).start()
    return server.getsockname()


def start_pin_threads_without_a_gpu():
    torch.accelerator.is_available = lambda: True
    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.set_device_index = lambda _: None
    torch.Tensor.pin_memory = lambda tensor, *_: tensor.clone()


def train(ready, load_s=0.2, step_s=0.02, batches=10**6, stuck_from=None, kind="", **settings):
    if settings.get("pin_memory"):
        start_pin_threads_without_a_gpu()
    if kind == "unnamed":  # as under older releases of torch
        torch.multiprocessing._set_thread_name = lambda name: None
    if kind == "validating":
        validation = DataLoader(Sleepy(3, 0), num_workers=3, persistent_workers=True)
        list(validation)
        time.sleep(0.5)
    samples = Sleepy(batches, load_s, stuck_from, serve_slowly(load_s) if kind == "remote" else None)
    if kind == "selecting":  # as time.sleep does before Python 3.11
        samples.sleep = lambda seconds: select.select([], [], [], seconds)
    if kind == "polling":
        samples.sleep = lambda seconds: select.poll().poll(1000 * seconds)
    loader = DataLoader(OneShard(samples) if kind == "one shard" else samples, **{"num_workers": 2} | settings)
    step = threading.Event().wait if kind == "locking" else time.sleep

    def loop():
        while True:
            for number, _ in enumerate(loader):
                if number == max(0, loader.num_workers - 1):
                    os.write(ready, b".")
                step(step_s)

    if kind == "threaded":
        threading.Thread(target=loop).start()
        threading.Event().wait()
    if kind == "busy":
        os.write(ready, b".")
        while True:
            sum(range(10**5))
    loop()


def fork(ranks):
    heard, ready = os.pipe()
    if pid := os.fork():
        for _ in ranks:
            os.read(heard, 1)
        return pid
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for settings in ranks:
        if len(ranks) == 1 or not os.fork():
            train(ready, **settings)
    return signal.pause()


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if sys.argv[1:]:
        train(sys.stdout.fileno(), **json.loads(sys.argv[1]))
    for line in sys.stdin:
        print(fork(json.loads(line)), flush=True)
