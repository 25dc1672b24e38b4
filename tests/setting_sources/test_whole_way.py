"""From a real program, through its recording and its scenario, to `tune`'s answer."""

import sys
import textwrap
from pathlib import Path

import pytest

import simloader
from simloader.advice.tuning.settings_change import change_in_program
from simloader.capture.system.failure_facts import is_users_file
from simloader.scenario.fields import Cost
from simloader.trace.recording_reader import read_recording
from simloader.views.screens.settings_change import change_blocks

PROGRAM = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("-j", "--workers", type=int, default=0)
    parser.add_argument("--hub-token")

    def train(rank, args):
        import time, torch
        loader = torch.utils.data.DataLoader(range(64), 4, num_workers=args.workers, collate_fn=torch.tensor)
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
        for _ in loader:
            time.sleep(0.002); optimizer.step()

    if __name__ == "__main__":
        args = parser.parse_args()
"""


def record(cli, ending, *command):
    Path("train.py").write_text(textwrap.dedent(PROGRAM) + f"    {ending}\n")
    assert cli("record", "-o", "rec", "--", *command).status == 0
    return read_recording(Path("rec")).loaders[0].ranks[0].row


def test_a_saved_scenario_gives_the_command_back(cli):
    record(cli, "del parser; train(0, args)", sys.executable, "train.py", "--hub-token", "not-to-be-kept")
    fitted = simloader.explain("rec").fit().edit(origin={"observed_s": 0.0, "replayed_s": 0.0})
    # An even wait: the recorded ones are noise, which can all fall on one batch.
    fitted.edit(data={"sample_wait": Cost(mean=0.5)}).replace(samples=96, step_time=0.01).save("slow.toml")
    expected = [sys.executable, "train.py", "--hub-token", "***", "-j", "3"]
    answer = cli("tune", "slow.toml", "--max-workers", 3, "--json").json
    assert answer["command"] == expected
    assert answer["edits"] == [{"setting": "num_workers", "value": 3, "flag": "-j", "file": None, "line": None}]
    assert [block.text.split() for block in change_blocks(simloader.tune("slow.toml", max_workers=3))] == [
        [word.replace("***", "'***'") for word in expected]
    ]
    assert not any(b"not-to-be-kept" in file.read_bytes() for file in Path().rglob("*.*"))
    # The program has no workers, whatever the scenario is told.
    assert simloader.tune("slow.toml", max_workers=3, num_workers=3, prefetch_factor=64).edits[0]["flag"] == "-j"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "launcher"),
    [
        ("train(0, args)", ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]),
        ("import torch; torch.multiprocessing.spawn(train, (args,))", []),
    ],
)
def test_a_rank_knows_the_command_that_launched_it(cli, ending, launcher):
    row = record(cli, ending, sys.executable, *launcher, "train.py")
    assert change_in_program((row, {"num_workers": 2})).command == [sys.executable, *launcher, "train.py", "-j", "2"]


def test_an_installed_command_is_no_file_of_the_users():
    assert not is_users_file(f"{sys.prefix}/bin/yolo") and is_users_file("/home/someone/project/bin/train")
