"""A trial ends, whatever the program's loop and however it was launched."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import simloader
from simloader.probe import command
from simloader.probe.trial.launchers import why_refused

START = """
import itertools, sys, time, torch
from torch.utils.data import DataLoader, TensorDataset
model, data = torch.nn.Linear(3, 1), TensorDataset(torch.zeros(400_000, 3))
"""
ENDLESS_LOOPS = {
    "inference": """
with torch.inference_mode():
    for (batch,) in DataLoader(data): model(batch); time.sleep(0.005)
""",
    "compiled step": """
step = torch.compile(torch.optim.SGD(model.parameters(), 0.1).step, backend="eager")
for (batch,) in DataLoader(data): model(batch).sum().backward(); step(); time.sleep(0.005)
""",
    "replayed graph": """
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for number, _ in enumerate(DataLoader(data)): number < 2 and optimizer.step(); time.sleep(0.005)
""",
    "a new iterator for each batch": """
optimizer, loader = torch.optim.SGD(model.parameters(), 0.1), DataLoader(data)
while True: next(iter(loader)); optimizer.step(); time.sleep(0.005)
""",
}


@pytest.mark.parametrize("loop", ENDLESS_LOOPS)
def test_a_loop_that_takes_batches_is_measured(trial, program, tmp_path, loop):
    outcome = trial(*program(START + ENDLESS_LOOPS[loop]))
    assert outcome.status == 0 and "its own end" not in outcome.out, outcome.err
    assert simloader.load(tmp_path / "s.json").data.samples == 400_000


def test_training_without_a_loader_or_an_optimizer_is_stopped(trial, program):
    outcome = trial(*program(START + "while True: model(torch.zeros(3)).backward(); time.sleep(0.05)"))
    assert outcome.status == 2 and "no line was seen to give it batches" in outcome.err


def test_a_named_loader_that_never_comes_is_not_awaited_for_good(trial, program):
    outcome = trial(*program(START + ENDLESS_LOOPS["inference"]), flags=("--loader", 3, "--hang-after", 4))
    assert outcome.status == 2 and "none from loader 3" in outcome.err


LAUNCHES = ["export PYTHONPATH=.; {}", "PYTHONPATH=. {}", "env -i PYTHONPATH=. {}", "(PYTHONPATH=. {} &)"]


@pytest.mark.parametrize("launch", LAUNCHES)
def test_the_meter_is_loaded_whatever_the_launch_script_does_to_the_path(trial, program, launch):
    Path("own_module.py").write_text("")
    looking = "import own_module, sys; print('guarded', 'simloader.capture.trial.guard' in sys.modules)"
    assert "guarded True" in trial("sh", "-c", launch.format(shlex.join(program(looking)))).err


def test_record_too_sees_behind_a_script_that_sets_the_path(cli, program):
    script = "export PYTHONPATH=.\n" + shlex.join(program("if step == 6: break", setup=""))
    assert cli("record", "--json", "--", "bash", "-c", script).json["batches"] == 7


def test_a_python_that_keeps_the_meter_out_is_stopped_with_the_reason(trial, program, make, state):
    make("final.pt")
    before, (python, script) = state(), program("open('final.pt', 'w'); time.sleep(0.1)", setup="")
    outcome = trial(python, "-I", script)
    assert outcome.status == 2 and "started with -I" in outcome.err and state() == before


def test_a_meter_that_cannot_be_imported_ends_the_trial(trial, program):
    breaking = "import sys; sys.modules['simloader.capture.recorder'] = None; import torch; print('went on')"
    outcome = trial(*program(breaking))
    assert outcome.status == 1 and "simloader.capture.recorder" in outcome.err and "went on" not in outcome.err


def test_sbatch_is_refused_with_the_form_that_works(trial):
    outcome = trial("sbatch", "--gres=gpu:1", "job.sh")
    assert outcome.status == 2 and "srun --gres=gpu:1 simloader tune -- bash job.sh" in outcome.err


def test_a_script_is_stopped_before_it_submits_a_job(trial, tmp_path):
    (sbatch := tmp_path / "sbatch").write_text("#!/bin/sh\necho submitted $((1 + 1))")
    sbatch.chmod(0o755)
    outcome = trial("sh", "-c", f"{sbatch} job.sh")
    assert outcome.status == 2 and "srun" in outcome.err and "submitted 2" not in outcome.err


@pytest.mark.parametrize(
    "words", ["python train.py", "srun python a.py", "git rev-parse HEAD", "ray start", "ssh a ls"]
)
def test_other_commands_may_run(words):
    assert not why_refused(words.split())


def test_services_of_the_launch_script_survive_and_nothing_else(trial, program, tmp_path):
    listening = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); time.sleep(300)"
    script = f"""
        setsid sleep 300 > /dev/null 2>&1 & echo pid:daemon:$!
        (sleep 300 > /dev/null 2>&1 & echo pid:orphan:$!)
        {sys.executable} -c "{listening}" > /dev/null 2>&1 & echo pid:server:$!
        sleep 300 & echo pid:job:$!
        (sleep 300; echo late) & echo pid:subshell:$!
        {shlex.join(program(setup=""))}
    """
    outcome = trial("bash", "-c", script)
    pids = {name: int(pid) for name, pid in re.findall(r"pid:(\w+):(\d+)", outcome.err)}
    living = {name: psutil.Process(pid) for name, pid in pids.items() if psutil.pid_exists(pid)}
    states = {name: process.status() for name, process in living.items() if process.status() != "zombie"}
    for process in living.values():
        process.kill()
    assert len(pids) == 5 and states == dict.fromkeys(("daemon", "orphan", "server"), "sleeping")
    assert "Still running" in outcome.err


SLOW_SAVE = """
def save():
    with open("checkpoint", "w") as file:
        for _ in range(30):
            file.write("x"); file.flush(); time.sleep(0.1)
"""


ENDLESS_LOG = """
log = open("gpu.csv", "w", buffering=1)
def keep_log():
    while not time.sleep(0.1): print("a line", file=log)
__import__("threading").Thread(target=keep_log, daemon=True).start()
"""


def test_stop_after_waits_for_a_checkpoint_that_a_thread_is_writing(cli, program):
    saving = "if step == 1: __import__('threading').Thread(target=save, daemon=True).start()"
    assert (
        cli("record", "--stop-after", 4, "--json", "--", *program(saving, setup=SLOW_SAVE + ENDLESS_LOG)).json[
            "batches"
        ]
        == 4
    )
    assert Path("checkpoint").read_text() == 30 * "x"


def test_stop_after_ends_a_program_that_goes_on_only_once_it_has_saved(cli, program, monkeypatch):
    monkeypatch.setattr(command, "_EXIT_GRACE_S", 0.5)
    setup = SLOW_SAVE + "import atexit; atexit.register(time.sleep, 600); atexit.register(save)"
    assert cli("record", "--stop-after", 4, "--json", "--", *program(setup=setup)).json["batches"] == 4
    assert Path("checkpoint").read_text() == 30 * "x"


@pytest.fixture
def old_python():
    if not Path(python := os.environ.get("SIMLOADER_OLD_PYTHON", "")).is_file():
        pytest.skip("`make test` builds the old environment where micromamba is installed.")
    return python


def test_the_oldest_python_and_torch_are_tuned_and_recorded(cli, program, make, state, old_python):
    make("last.pt")
    before, script = state(), program("torch.save(step, 'last.pt'); time.sleep(0.002)", setup="", workers=1)[1]
    tuning = cli("tune", "--budget", 2, "--max-workers", 2, "--json", "--", old_python, script).json
    assert tuning["settings"]["num_workers"] == 2 and state() == before
    assert cli("record", "--stages", "--stop-after", 20, "--json", "--", old_python, script).json["batches"] == 20


def test_all_that_runs_in_the_program_imports_under_the_oldest_python(old_python):
    importing = (
        "import pkgutil, simloader.capture as c\nfor each in pkgutil.walk_packages(c.__path__, 'simloader.capture.'):\n"
    )
    root = Path(simloader.__file__).parents[1]
    subprocess.run([old_python, "-B", "-c", importing + " __import__(each.name)"], cwd=root, check=True)


@pytest.mark.parametrize("command_name", ["tune", "record"])
def test_an_older_torch_is_refused_at_once(cli, tmp_path, command_name):
    for name, code in {
        "__init__": "import torch.version, torch.utils.data",
        "version": "__version__ = '1.13.1'",
    }.items():
        (tmp_path / "torch/utils").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"torch/{name}.py").write_text(code)
    (tmp_path / "torch/utils/data.py").touch()
    (tmp_path / "train.py").write_text("import torch; print('went', 'on')")
    outcome = cli(command_name, "--", sys.executable, tmp_path / "train.py")
    assert outcome.status == 2 and "runs under torch 1.13.1" in outcome.err
    assert "went on" not in outcome.out + outcome.err


def test_a_fault_of_the_meter_never_raises_in_the_program(tmp_path, monkeypatch):
    import torch

    from simloader.capture.meter.loader_log import LoaderLog

    monkeypatch.setattr(LoaderLog, "note_sampler", lambda *_: 1 / 0)
    with simloader.record(tmp_path / "rec"):
        assert len(list(torch.utils.data.DataLoader(range(5)))) == 5


@pytest.mark.parametrize("launch", ["subprocess.run([TRUE], close_fds=False)", "os.posix_spawn('/none', ['x'], {})"])
def test_a_program_that_announces_two_launches_in_a_row_goes_on(trial, program, launch):
    """Triton runs its assembler in the first way, for every kernel that torch.compile makes."""
    code = f"""
        import contextlib, os, shutil, subprocess
        TRUE = shutil.which("true")
        for _ in range(30):
            with contextlib.suppress(OSError):
                {launch}
        print("launched", "all")
    """
    assert "launched all" in trial(*program(code)).err


def test_many_processes_that_launch_tools_on_open_files_go_on(trial, program, state):
    """As torch.compile's workers do. One may hold the ledger's lock while it is traced."""
    code = """
        import multiprocessing, shutil, subprocess
        def compile_kernel(number):
            with open(f"{number}.ptx", "w") as source:
                subprocess.run([shutil.which("cp"), source.name, f"{number}.o"], close_fds=False, check=True)
        import simloader.capture.trial.guard as guard; guard.active.begin_training()
        print("compiled", len(multiprocessing.get_context("fork").Pool(8).map(compile_kernel, range(60), 1)))
    """
    before = state()
    assert "compiled 60" in trial(*program(code)).err and state() == before
