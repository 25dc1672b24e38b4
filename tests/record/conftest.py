import json
import subprocess
import sys

import pytest


@pytest.fixture
def run(tmp_path):
    """Runs Python in an empty folder: recorded into `rec` if `flags` is given, else plainly."""

    def run(*arguments, flags=None, **options):
        recorder = [] if flags is None else [sys.executable, "-m", "simloader", "record", "-o", "rec", *flags, "--"]
        command = [str(word) for word in (*recorder, sys.executable, *arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240, **options)
        if flags and "--json" in flags:
            done.summary = json.loads(done.stdout)
        return done

    return run
