import hashlib
import os
import sys
import textwrap
import time
from pathlib import Path

import pytest

# What follows it in a program is the body of a training loop.
LOOP = """
import os, sys, time, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 4000
    def __getitem__(self, index): return load(index)
def load(index):
    time.sleep(0.002)
    return torch.full((3,), float(index))
model = torch.nn.Linear(3, 1)
{setup}
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for step, batch in enumerate(torch.utils.data.DataLoader(Rows(), batch_size=4, num_workers={workers})):
    optimizer.step()
"""


@pytest.fixture
def program(tmp_path):
    """Writes a script outside the working folder, and gives the words that run it."""

    def write(code="", setup=None, workers=0):
        code = textwrap.dedent(code)
        if setup is not None:
            code = LOOP.format(setup=textwrap.dedent(setup), workers=workers) + textwrap.indent(code, "    ")
        (tmp_path / "program.py").write_text(code)
        return sys.executable, str(tmp_path / "program.py")

    return write


@pytest.fixture
def trial(cli, tmp_path):
    """A short calibration, which writes nothing of its own into the working folder."""

    def run(*command, flags=()):
        return cli("calibrate", "-v", "--budget", 0.5, "--force", "-o", tmp_path / "s.json", *flags, "--", *command)

    return run


@pytest.fixture
def state():
    """All that a later start could learn of a folder."""

    def of(folder="."):
        found = {}
        for path in sorted(Path(folder).rglob("*")):
            status = path.lstat()
            content = path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            digest = hashlib.sha1(content).hexdigest() if isinstance(content, bytes) else content
            found[str(path)] = (digest, status.st_mode, None if path.is_dir() else status.st_mtime_ns)
        return found

    return of


@pytest.fixture
def make():
    def write(*names, text="the user's"):
        for name in map(Path, names):
            name.parent.mkdir(parents=True, exist_ok=True)
            name.write_text(f"{text} {name}")
            os.utime(name, (1e9, 1e9))

    return write


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline_s = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline_s
            time.sleep(0.02)

    return wait
