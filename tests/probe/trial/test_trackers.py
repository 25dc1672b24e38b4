"""Nothing of a trial reaches a tracker, a hub or a store."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def server():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            requests.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_GET = do_POST = do_PUT = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", requests
        running.shutdown()


def test_nothing_is_pushed_to_the_hub(trial, program, server, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server[0])
    pushing = """
        import huggingface_hub as hub
        name = hub.create_repo("me/model", token="x").repo_id
        hub.upload_folder(repo_id=name, folder_path=".", run_as_future=True).result()
        hub.HfApi().upload_file(path_or_fileobj=b"weights", path_in_repo="model.pt", repo_id=name)
        print("went on with", name)
    """
    assert "went on with me/model" in trial(*program(pushing)).err and server[1] == []


def test_a_tracker_is_off_even_where_the_program_switches_it_on(trial, program, tmp_path):
    (tmp_path / "wandb.py").write_text("import os\ndef init(mode): print('modes', mode, os.environ['WANDB_MODE'])")
    command = program("import wandb; wandb.init(mode='online')")
    assert "modes disabled disabled" in trial("env", "WANDB_MODE=online", *command).err


def test_the_program_is_stopped_before_it_overwrites_something_on_a_server(trial, program, server):
    sending = f"""
        from urllib.request import Request, urlopen
        for method in ("GET", "POST", "PUT"):
            urlopen(Request({server[0]!r}, method=method))
    """
    outcome = trial(*program(sending))
    assert outcome.status == 2 and server[1] == ["GET", "POST"]
    assert "stopped before it changed something on 127.0.0.1" in outcome.err and "sent requests to" in outcome.err
