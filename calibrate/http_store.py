"""An object store with latency and a shared rate limit, served on loopback.

simloader calibrate --dataset calibrate/http_store.py:loader
"""

import http.client
import multiprocessing
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from torch.utils.data import DataLoader, Dataset

OBJECT_BYTES = 32_768
LATENCY_S = 0.010
TOTAL_BYTES_PER_S = 10e6


class Store(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    lock = threading.Lock()
    free_at_s = 0.0

    def do_GET(self) -> None:
        with Store.lock:
            Store.free_at_s = done_s = max(Store.free_at_s, time.monotonic()) + OBJECT_BYTES / TOTAL_BYTES_PER_S
        time.sleep(max(0.0, done_s + LATENCY_S - time.monotonic()))
        self.send_response(200)
        self.send_header("Content-Length", str(OBJECT_BYTES))
        self.end_headers()
        self.wfile.write(bytes(OBJECT_BYTES))

    def log_message(self, format: str, *arguments: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        """Workers hang up without notice when they stop."""


def start_store() -> int:
    """Serve from a process that ends with this one, and return the port."""
    with Server(("127.0.0.1", 0), Store) as server:
        multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
        return server.server_port


class Objects(Dataset[torch.Tensor]):
    def __init__(self, port: int) -> None:
        self.port = port
        self.connections: dict[int, http.client.HTTPConnection] = {}

    def __len__(self) -> int:
        return 5000

    def __getstate__(self) -> dict[str, object]:
        return {"port": self.port, "connections": {}}

    def __getitem__(self, index: int) -> torch.Tensor:
        if os.getpid() not in self.connections:
            self.connections[os.getpid()] = http.client.HTTPConnection("127.0.0.1", self.port)
        connection = self.connections[os.getpid()]
        connection.request("GET", f"/{index}")
        return torch.frombuffer(bytearray(connection.getresponse().read()), dtype=torch.uint8)


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Objects(start_store()), batch_size=4, shuffle=True)
