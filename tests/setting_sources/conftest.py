"""Runs a command through a real shell, and its Python program in a fork of this process, which has torch already."""

import argparse
import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import pytest
import torch

from simloader.advice.tuning.settings_change import LoaderChange, plan_change
from simloader.capture.config import BOOT_FILE
from simloader.capture.inspection.setting_sources.search import SourceSearch
from simloader.capture.loaders import history
from simloader.capture.loaders.settings import settings_of
from simloader.masking import mask_command
from simloader.scenario.setting_source import read_sources
from simloader.views.layout.blocks import Code
from simloader.views.screens.settings_change import blocks_of_change

HEADING = "import argparse, json, os, sys; from torch.utils.data import DataLoader; rows = range(8)\n"
STUBS = {"python": 'printf "%s\\0" "$@" > "$TOLD/words"; env -0 > "$TOLD/variables"', "launch": 'shift 2; python "$@"'}


def _raise(fault, live_folder):
    raise fault


def _run_program(words, variables, command, answers):
    try:
        os.environ.clear()
        os.environ.update(variables)
        sys.argv, sys.path[:0] = words, [str(Path.cwd()), str(Path("site-packages").absolute())]
        boot = runpy.run_path(str(BOOT_FILE))
        boot["_watch_parsers"](argparse)
        history.absorb, history.source_search = _raise, SourceSearch(command, str(Path.cwd()), boot["_parses"])
        history.hook_loaders(lambda loader: None)
        built, original = [], torch.utils.data.DataLoader.__setattr__
        torch.utils.data.DataLoader.__setattr__ = lambda loader, *rest: built.append(loader) or original(loader, *rest)
        script = Path(words[0]).absolute()
        runpy.run_path(str(script), run_name="__main__")
        answers.send([(settings_of(each), history.history_of(each).sources) for each in dict.fromkeys(built)])
    except BaseException:
        answers.send(traceback.format_exc())


class Project:
    def __init__(self, told):
        self._told = told

    def write(self, files):
        for name, text in ({"train.py": files} if isinstance(files, str) else files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text((HEADING if name.endswith(".py") else "") + textwrap.dedent(text).lstrip("\n"))

    def loaders(self, command):
        """Each one's settings and sources."""
        variables = {**os.environ, "TOLD": str(self._told), "PATH": f"{self._told}:{os.environ['PATH']}"}
        subprocess.run(command, env=variables, check=True, capture_output=True)
        words, pairs = ((self._told / name).read_text().split("\0")[:-1] for name in ("words", "variables"))
        answers, sending = multiprocessing.Pipe(duplex=False)
        arguments = (words, dict(pair.split("=", 1) for pair in pairs), mask_command(command), sending)
        (child := multiprocessing.Process(target=_run_program, args=arguments)).start()
        sending.close()
        answer = answers.recv()
        child.join()
        assert isinstance(answer, list), answer
        return answer

    def change(self, command, *settings):
        """`settings` has those of each loader, in the order in which they are built."""
        loaders = self.loaders(shlex.split(command))
        return plan_change(
            [LoaderChange(read_sources(each[1]), "", own) for each, own in zip(loaders, settings, strict=False)]
        )

    def follow(self, command, *settings):
        """Does what the advice says, checks that the loaders get their settings, and returns what was shown."""
        change = self.change(command, *settings)
        assert not change.unreached, change
        for file, line, text, _ in change.lines:
            lines = Path(file).read_text().split("\n")
            Path(file).write_text("\n".join([*lines[: line - 1], text, *lines[line:]]))
        for (got, _), wanted in zip(self.loaders(change.new_command or shlex.split(command)), settings, strict=False):
            assert got | wanted == got, change
        return self.shown(change)

    def shown(self, change):
        return "\n".join(each.text if isinstance(each, Code) else f"# {each.text}" for each in blocks_of_change(change))


@pytest.fixture
def project(tmp_path, monkeypatch):
    for folder in ("told", "project"):
        (tmp_path / folder).mkdir()
    for name, text in STUBS.items():
        (stub := tmp_path / "told" / name).write_text(f"#!/bin/sh\n{text}\n")
        stub.chmod(0o755)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Project(tmp_path / "told")
