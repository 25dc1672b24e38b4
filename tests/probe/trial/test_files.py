"""After a trial the user's files are as they were. Most programs here need no torch, and so end in a moment."""

import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from simloader.capture.trial import stash

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/f", "g", "g/h", "link", "twin"]
# The same change in Python and in a shell
CHANGES = [
    ("open({0!r}, 'w').write('cut')", "echo cut > {0}"),
    ("open({0!r}, 'a').write('more')", "echo more >> {0}"),
    ("open({0!r}, 'r+').write('in')", "echo in 1<> {0}"),
    ("os.truncate({0!r}, 2)", "truncate -s 2 {0}"),
    ("os.remove({0!r})", "rm {0}"),
    ("shutil.rmtree({0!r})", "rm -rf {0}"),
    ("os.makedirs({0!r})", "mkdir -p {0}"),
    ("os.replace({0!r}, {1!r})", "mv -T {0} {1}"),
    ("shutil.copy2({0!r}, {1!r})", "cp -pT {0} {1}"),
    ("os.link({0!r}, {1!r})", "ln -T {0} {1}"),
    ("os.symlink(os.path.abspath({0!r}), {1!r})", 'ln -sfT "$PWD"/{0} {1}'),
    ("os.chmod({0!r}, 0o700)", "chmod 700 {0}"),
    ("os.utime({0!r})", "touch {0}"),
]
# What a first batch does, without the seconds that torch takes to load
TRAINING = "import simloader.capture.trial.guard as guard; guard.active.begin_training()"
HOLD = "open('ready', 'w').close(); time.sleep(600)"


def simloader(*command, **options):
    return subprocess.Popen([sys.executable, "-m", "simloader", "tune", "--", *command], text=True, **options)


@pytest.mark.parametrize("language", ["python", "sh", "both"])
@pytest.mark.parametrize("seed", range(3))
def test_any_changes_are_undone(trial, program, make, state, seed, language):
    make("a", "b", "d/a", "d/e/f")
    Path("link").symlink_to("d/a")
    os.link("b", "twin")
    before, draw, lines = state(), random.Random(seed), []
    for _ in range(50):
        in_python, in_shell = (each.format(*draw.sample(NAMES, 2)) for each in draw.choice(CHANGES))
        if language == "both" and draw.random() < 0.5:
            in_python = f"os.system({in_shell!r})"
        lines.append(in_shell if language == "sh" else f"with contextlib.suppress(OSError): {in_python}")
    if language == "sh":
        outcome = trial("sh", "-c", "\n".join([f"{sys.executable} -c '{TRAINING}'", *lines]))
    else:
        outcome = trial(*program("\n".join(["import contextlib, os, shutil", TRAINING, *lines])))
    assert re.search(r"Your files are as they were \(\d+ put back.*\);", outcome.err), outcome.err
    assert state() == before and "Exception ignored" not in outcome.err


def test_what_libraries_write_natively_is_undone_wherever_it_lies(trial, program, make, state, tmp_path):
    saving = """
        if step == 3:
            for folder in (".", sys.argv[1]):
                torch.save(model.state_dict(), f"{folder}/last.pt")
                torch.save(model.state_dict(), f"{folder}/new.pt")
                safetensors.torch.save_file(model.state_dict(), f"{folder}/model.safetensors")
                numpy.save(f"{folder}/array.npy", numpy.zeros(3))
                numpy.memmap(f"{folder}/mapped", mode="r+")[:2] = 7
                h5py.File(f"{folder}/table.h5", "w").close()
                pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), f"{folder}/rows.parquet")
                torch.jit.trace(model, batch).save(f"{folder}/traced.pt")
                print("saved", file=sys.stderr)
    """
    names = ("last.pt", "model.safetensors", "array.npy", "mapped", "table.h5", "rows.parquet", "traced.pt")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_mount:
        make(*(Path(folder, name) for folder in (".", other_mount) for name in names))
        before = state(), state(other_mount)
        outcome = trial(*program(saving, setup="import h5py, numpy, pyarrow.parquet, safetensors.torch"), other_mount)
        assert outcome.status == 0 and outcome.err.count("saved") == 2 and "14 put back" in outcome.err, outcome.err
        assert (state(), state(other_mount)) == before


def test_a_database_is_put_back(trial, program, state):
    with sqlite3.connect("runs.db") as database:
        database.execute("create table runs (name)")
    database.close()
    before = state()
    adding = "db = __import__('sqlite3').connect('runs.db'); db.execute('insert into runs values (1)'); db.commit()"
    assert "1 put back" in trial(*program(adding + "; db.close()")).err and state() == before


@pytest.mark.parametrize("change", ["open('big', 'w')", "os.remove('big')", "os.replace('small', 'big')"])
def test_a_checkpoint_that_is_replaced_is_not_copied(trial, program, make, change):
    make("big", "small")
    inode = Path("big").stat().st_ino
    looking = f"import glob, os; {change}; print([os.stat(name).st_ino for name in glob.glob({{!r}})])"
    outcome = trial(*program(looking.format(f"{os.environ['XDG_STATE_HOME']}/simloader/trials/*/*-big")))
    assert f"[{inode}]" in outcome.err and Path("big").stat().st_ino == inode


def test_a_file_too_large_to_copy_is_not_changed_in_place(trial, program):
    Path("big").write_text("the user's")
    lowering = f"import sys; sys.modules[{stash.__name__!r}].LARGEST_COPY_BYTES = 4; "
    lowering += "import fcntl; fcntl.ioctl = lambda *_: open('/no/clones')"
    outcome = trial(*program(f"{lowering}\nopen('big', 'r+').write('x')"))
    assert outcome.status == 2 and "stopped before it changed" in outcome.err
    assert Path("big").read_text() == "the user's"


@pytest.mark.parametrize("ending", ["ctrl-c", "two ctrl-c", "kill", "kill guardian", "kill all"])
def test_it_holds_however_simloader_ends(cli, trial, program, make, state, wait_until, ending):
    make("last.pt", "old/model.pt")
    before = state()
    harm = f"import shutil, time; shutil.rmtree('old'); open('last.pt', 'w').write('cut'); {HOLD}"
    with simloader("sh", "-c", '"$0" "$1" > log', *program(harm), stderr=subprocess.DEVNULL) as process:
        wait_until(Path("ready").exists)
        guardian, *others = family = psutil.Process(process.pid).children(recursive=True)
        if ending == "kill all":
            guardian.suspend()
            for each in (process, guardian, *others):
                each.kill()
        elif ending.startswith("kill"):
            (guardian if ending == "kill guardian" else process).kill()
        else:
            process.send_signal(signal.SIGINT)
            while ending == "two ctrl-c" and process.poll() is None:
                process.send_signal(signal.SIGINT)
                threading.Event().wait(0.01)
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    if ending == "kill all":
        assert state() != before and "An earlier trial was killed" in trial("true").err
    assert state() == before


def test_what_was_written_after_a_trial_was_killed_stays(cli, trial, program, make, wait_until):
    make("last.pt")
    with simloader(*program(f"import time; file = open('last.pt', 'w'); {HOLD}")) as process:
        wait_until(Path("ready").exists)
        guardian, *others = psutil.Process(process.pid).children(recursive=True)
        guardian.suspend()
        for each in (process, guardian, *others):
            each.kill()
    psutil.wait_procs([guardian, *others], timeout=5)
    Path("last.pt").write_text("a later real run's")
    os.utime("last.pt", (4e9, 4e9))
    kept = re.search(r"both versions are kept: last.pt \((.*?)\)", trial("true").err)[1]
    assert (Path("last.pt").read_text(), Path(kept).read_text()) == ("a later real run's", "the user's last.pt")


def test_a_real_run_in_the_same_folder_is_not_touched(cli, program, make, wait_until):
    make("last.pt", "train.log", "its-own.pt")
    harm = f"""
        import os, time
        open("last.pt", "w").write("trial")
        os.makedirs("out")
        log = open("train.log", "a"); log.write(" trial"); log.flush()
        {HOLD}
    """
    with Path("train.log").open("a", buffering=1) as log, simloader(*program(harm), stderr=subprocess.PIPE) as process:
        wait_until(Path("ready").exists)
        print(" real", file=log)
        make("last.pt", "its-own.pt", "out/new.pt", text="real")
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    for name in ("last.pt", "its-own.pt", "out/new.pt"):
        assert Path(name).read_text() == f"real {name}"
    assert Path("train.log").read_text() == "the user's train.log real\n"
    assert (
        Path(re.search(r"both versions are kept: last.pt \((.*?)\)", " ".join(said.split()))[1]).read_text()
        == "the user's last.pt"
    )


def test_a_native_write_that_cannot_be_seen_is_named(trial, program, make):
    make("model.bin")
    writing = "import ctypes, time; time.sleep(0.05); ctypes.CDLL(None).fopen(b'model.bin', b'w')"
    assert re.search(r"but for those named here.*cannot watch.*: model\.bin\.", trial(*program(writing)).err)


def test_downloads_and_caches_stay_and_the_run_goes(trial, program):
    setup = """
        import json, tarfile, numpy
        if not os.path.exists("prepared"):
            numpy.save("labels.npy", numpy.zeros(3))
            open("prepared", "w").close()
        with tarfile.open(sys.argv[1]) as archive:
            archive.extractall("data")
        open("data/one/0.txt").read()
        run = f"runs/{time.time()}"
        os.makedirs(run)
        json.dump({}, open(f"{run}/args.json", "w"))
        json.dump({}, open("config.json", "w"))
        print("started", file=open("history.txt", "a"))
        os.path.exists("last.pt")
        os.makedirs("decoded")
        def load(index):
            if not os.path.exists(path := f"decoded/{index}.npy"):
                with open(path, "wb") as file:
                    time.sleep(0.003)
                    numpy.save(file, numpy.zeros(3, "float32"))
            return numpy.zeros(3, "float32")
    """
    for name in ("one/0.txt", "one/1.txt", "two/0.txt"):
        (file := Path("..", "packed", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("a sample")
    subprocess.run(["tar", "cf", "../data.tar", "-C", "../packed", "one", "two"], check=True)
    outcome = trial(*program("torch.save(step, 'last.pt')", setup=setup, workers=2), "../data.tar")
    assert outcome.status == 0, outcome.err
    assert sorted(map(str, Path().iterdir())) == ["data", "decoded", "labels.npy", "prepared"]
    assert len(list(Path("data").rglob("*.txt"))) == 3
    assert {file.stat().st_size for file in Path("decoded").iterdir()} == {140}


def test_half_of_an_unpacked_archive_goes_and_its_download_stays(trial, program):
    unpacking = """
        import os, signal
        os.makedirs("data/whole"), os.makedirs("data/cut")
        if not os.path.isfile("data/archive"):
            open("data/archive", "w").write("downloaded")
        open("data/archive").read()
        open("data/whole/0", "wb").write(bytes(2**25))
        file = open("data/cut/0", "w")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert trial(*program(unpacking)).status == 1
    assert sorted(map(str, Path().rglob("*"))) == ["data", "data/archive"]


def test_the_end_of_a_log_is_shown_before_it_is_undone(trial, program):
    outcome = trial("sh", "-c", '"$0" "$1" > train.log 2>&1', *program("1 / 0"))
    assert outcome.status == 1 and "ZeroDivisionError" in outcome.err and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("code", "left"),
    [
        ("if not exists('a.npy'):\n write('a.npy')\n write('b.json')\nwrite('args.yaml')", ["a.npy", "b.json"]),
        ("def f():\n if exists('a.npy'):\n  return\n write('a.npy')\n write('b.json')\nf()", ["a.npy", "b.json"]),
        ("if exists('config.json'):\n raise SystemExit\nwrite('config.json')", []),
        ("os.mkdir('v0')\nwrite('v0/events')\nif not exists('v0/hparams.yaml'):\n write('v0/hparams.yaml')", []),
        ("write('run.yaml')\nopen('run.yaml').read()", []),
        ("if not exists('.done'):\n os.rename('image', 'sorted')\n write('.done')", []),
        (f"{TRAINING}\nos.mkdir('huggingface')\nwrite('huggingface/last.pt')", []),
    ],
)
def test_a_cache_stays_whole_and_the_marks_of_a_run_go(trial, program, make, code, left):
    make("image")
    start = "import os\nfrom os.path import exists\ndef write(name): open(name, 'w').write('new')\n"
    trial(*program(f"{start}{code}\n{TRAINING}"))
    assert sorted(map(str, Path().iterdir())) == [*left, "image"]


def test_a_real_runs_checkpoint_stays_after_one_that_a_thread_saved(cli, program, make, wait_until):
    make("last.pt")
    saving = "(thread := threading.Thread(target=lambda: open('last.pt', 'w').write('trial'))).start(); thread.join()"
    with simloader(*program(f"import threading, time; {saving}; {HOLD}")) as process:
        wait_until(Path("ready").exists)
        make("last.pt", text="real")
        process.send_signal(signal.SIGINT)
    assert Path("last.pt").read_text() == "real last.pt"
