"""Real programs under `simloader record`."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import simloader
from simloader.api.recorded_run import is_recording, open_recording

TRAIN = Path(__file__).with_name("train.py")
FRAMEWORKS = Path(__file__).with_name("frameworks.py")
RECORD = (sys.executable, "-m", "simloader", "record", "-o", "rec")


def wait_until(condition):
    deadline_s = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


@pytest.fixture(scope="module")
def unrecorded():
    command = [sys.executable, TRAIN, "--status", "7", "--persistent"]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


@pytest.mark.parametrize("method", ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_the_program_is_unchanged_and_all_of_it_is_recorded(run, tmp_path, unrecorded, method):
    done = run(TRAIN, "--status", 7, "--persistent", "--method", method, flags=[])
    assert (done.returncode, done.stdout) == (7, unrecorded.stdout)
    assert "UserWarning" in unrecorded.stderr and done.stderr.startswith(unrecorded.stderr)
    training, validation = (open_recording(tmp_path / "rec", loader) for loader in (None, 1))
    assert " ".join(training.summary.verdict.split()[:3]) in done.stderr
    batches = training.batches
    assert (list(batches.worker), list(batches.epoch)) == ([0, 1] * 12, [0] * 12 + [1] * 12)
    moments_s = batches[["dispatched_s", "started_s", "ready_s", "delivered_s"]].to_numpy(float)
    assert (np.diff(moments_s) >= 0).all() and (batches.samples == 4).all()
    assert (validation.summary.batches, len(validation.summary.epoch_s)) == (6, 2)
    assert [text.split(",")[0] for _, text in training.sections["Loaders"]] == [
        "Noisy: training",
        "Noisy: validation (no gradients)",
    ]
    scenario = training.fit()
    assert scenario.loader == scenario.loader.but(num_workers=2, batch_size=4, shuffle=True, start_method=method)
    assert (scenario.data.samples, scenario.trainer.epochs, scenario.data.batch_tensors) == (48, 2, 2)
    assert "A run with 2 workers alone does not show whether the storage slows down" in " ".join(scenario.origin.notes)


def test_a_traceback_is_unchanged_and_the_sample_is_named(run, tmp_path):
    (tmp_path / "broken.py").write_text(
        "from torch.utils.data import DataLoader\n"
        "class Rows:\n"
        "    def __len__(self): return 9\n"
        "    def __getitem__(self, index): return 1 // (index - 5)\n"
        "list(DataLoader(Rows(), batch_size=2, num_workers=1, multiprocessing_context='fork'))\n"
    )
    plain, done = run("-m", "broken"), run("-m", "broken", flags=["--json"])
    assert (done.returncode, done.stderr) == (1, plain.stderr)
    finding = done.summary["findings"][0]
    assert finding["code"] == "dataset-error" and "failed after 2 batches" in done.summary["verdict"]
    assert all(words in finding["message"] for words in ("sample 5 in worker 0", 'broken.py", line 4', "ZeroDivision"))


def test_torchrun_records_each_rank(run, tmp_path):
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--standalone", "--local-addr", "127.0.0.1")
    done = run(*launcher, FRAMEWORKS, "distributed", flags=["--json"], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    recorded = open_recording(tmp_path / "rec")
    assert recorded.batches.groupby("rank").size().tolist() == [12, 12]
    scenario = recorded.fit()
    assert (scenario.trainer.ranks, scenario.trainer.nodes, scenario.data.samples) == (2, 1, 96)


@pytest.mark.slow
def test_lightning(run, tmp_path):
    done = run(FRAMEWORKS, "lightning", flags=["--json"])
    assert done.returncode == 0, done.stderr
    assert (done.summary["batches"], len(done.summary["epoch_s"])) == (16, 2)
    recorded = open_recording(tmp_path / "rec")
    loaders = sorted(text for _, text in recorded.sections["Loaders"])
    assert len(loaders) == 2 and "validation" in loaders[1] and "42 batches" in loaders[1]
    assert recorded.batches.cpu_s.notna().all() and recorded.fit().trainer.max_batches is None


@pytest.mark.slow
def test_accelerate(run, tmp_path):
    done = run(FRAMEWORKS, "accelerate", flags=[])
    assert done.returncode == 0, done.stderr
    recorded = [open_recording(tmp_path / "rec", loader).batches for loader in (0, 1)]
    assert [len(batches) for batches in recorded] == [16, 20]
    assert all(batches.cpu_s.notna().all() for batches in recorded)


def test_a_stateful_loader_resumes(run, tmp_path):
    done = run(FRAMEWORKS, "stateful", flags=[])
    assert done.stdout.split() == [str(index) for index in range(0, 40, 4)], done.stderr
    batches = open_recording(tmp_path / "rec").batches
    assert (list(batches.epoch), list(batches.samples)) == ([0] * 4 + [1] * 6, [4] * 10)


@pytest.mark.slow
def test_a_quick_look(run):
    done = run(TRAIN, "--epochs", 10**6, "--status", 7, flags=["--stop-after", 15, "--json"])
    assert (done.returncode, done.summary["batches"]) == (0, 15)


def test_a_disk_that_takes_no_more_does_not_stop_the_program(run, unrecorded):
    limit = "import resource, runpy, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))"
    program = f"{limit}; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    assert resource.getrlimit(resource.RLIMIT_FSIZE)[1] == resource.RLIM_INFINITY
    done = run("-c", program, TRAIN, "--persistent", flags=[])
    assert (done.returncode, done.stdout) == (0, unrecorded.stdout)
    assert "The recording is incomplete" in done.stderr and "Traceback" not in done.stderr


def test_an_unknown_torch_and_the_users_own_sitecustomize(run, tmp_path):
    package = tmp_path / "site" / "torch" / "utils" / "data"
    package.mkdir(parents=True)
    for folder in (package, package.parent, package.parent.parent):
        (folder / "__init__.py").touch()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('mine')")
    program = "import sys, torch.utils.data; print([p for p in sys.path if 'boot' in p]); sys.exit(5)"
    done = run("-c", program, flags=[], env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert (done.returncode, done.stdout) == (5, "mine\nmine\n[]\n")
    assert "No DataLoader gave a batch" in done.stderr


COUNTING = """
import os, signal, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
open("ready", "w").close()
while not seen:
    time.sleep(0.01)
time.sleep(1)
print(len(seen), flush=True)
os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once_and_its_death_is_passed_on(tmp_path, send):
    with subprocess.Popen(
        [*RECORD, "--", sys.executable, "-c", COUNTING],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        wait_until((tmp_path / "ready").exists)
        send(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=120)[0], process.returncode) == (b"1\n", -signal.SIGTERM)


def test_a_killed_run_opens(tmp_path):
    command = [*RECORD, "--", sys.executable, TRAIN, "--epochs", "100000"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            for _ in range(3):
                process.stdout.readline()
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    psutil.wait_procs(family, timeout=2)
    recorded = open_recording(tmp_path / "rec")
    assert recorded.summary.batches >= 36 and "was killed" in recorded.summary.findings[-1].message
    assert simloader.simulate(recorded.fit(), num_workers=5, epochs=1).summary.batches == 12


@pytest.mark.slow
def test_two_nodes_write_into_one_folder(tmp_path):
    nodes = [
        subprocess.Popen(
            [*RECORD, "--", sys.executable, TRAIN, "--workers", "0"],
            cwd=tmp_path,
            env=os.environ | {"RANK": str(rank), "WORLD_SIZE": "2"},
        )
        for rank in (0, 1)
    ]
    assert [node.wait(240) for node in nodes] == [0, 0]
    assert open_recording(tmp_path / "rec").batches.groupby("rank").size().tolist() == [24, 24]


def test_nothing_is_overwritten_unasked(cli):
    quiet = ("--", sys.executable, "-c", "pass")
    assert (cli("record", *quiet).status, cli("record", *quiet).status) == (0, 0)
    assert is_recording("recording") and is_recording("recording-2") and not is_recording(".")
    (first,) = Path("recording").glob("*/")
    assert "--force" in cli("record", "-o", "recording", *quiet).err
    assert cli("record", "-o", "recording", "--force", "--", "./no-such-program").status == 2 and first.exists()
    assert cli("record", "-o", "recording", "--append", *quiet).status == 0 and first.exists()
    assert cli("record", "-o", "recording", "--force", *quiet).status == 0 and not first.exists()
    Path("mine").mkdir()
    Path("mine/notes").touch()
    assert "never overwritten" in cli("record", "-o", "mine", "--force", *quiet).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name the program"),
        (("--", "./no-such-program"), "Cannot run ./no-such-program"),
        (("--stop-after", "0", "--", "true"), "stop_after"),
        (("--max-size", "1kB", "--", "true"), "max_size"),
        (("-o", "no/where", "--", "true"), "does not exist"),
    ],
)
def test_bad_input(cli, arguments, message):
    outcome = cli("record", *arguments)
    assert (outcome.status, outcome.out, list(Path().iterdir())) == (2, "", [])
    assert message in outcome.err
