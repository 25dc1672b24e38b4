"""Loops that no DataLoader feeds."""

import multiprocessing
import queue
import sys
import threading
import time

import pytest
import torch

import simloader

BATCHES = 40


def read_rows(_=0):
    time.sleep(0.03)  # the slow read
    return [[0.0] * 3] * 5


def train(next_batch, batches=BATCHES):
    net = torch.nn.Linear(3, 1)
    for _ in range(batches):
        rows = next_batch()  # the feed
        net(torch.tensor(rows)).sum().backward()
        time.sleep(0.003)


def fill(batches, count):
    for _ in range(count):
        batches.put(read_rows())


def train_behind_threads():
    batches, done = queue.Queue(2), threading.Event()

    def keep_watch():
        while not done.is_set():
            time.sleep(0.05)

    threads = [threading.Thread(target=fill, args=(batches, BATCHES)) for _ in range(2)]
    for thread in (*threads, threading.Thread(target=keep_watch)):
        thread.start()
    train(batches.get, 2 * BATCHES)
    done.set()


def test_a_function_in_the_loop_gets_a_wait_stages_and_what_ifs(recorded, line_of):
    explained = recorded(lambda: train(read_rows))
    scenario = explained.fit()
    assert explained.bottleneck == "workers" and "Move it behind a queue" in explained.verdict
    assert (scenario.origin.feed.kind, scenario.origin.feed.line) == ("function", line_of("the feed"))
    assert (scenario.loader.batch_size, scenario.data.stages[0].line) == (5, line_of("the slow read"))
    assert explained.batches == BATCHES - 1 and sum(part.share for part in explained.loop) == pytest.approx(1)
    tuning = simloader.tune(scenario, max_workers=3)
    assert tuning.settings == {} and [edit["value"] for edit in tuning.edits] == [3]
    assert any("not tested" in note for note in tuning.notes)


def test_threads_behind_a_queue_are_counted_without_those_that_only_watch(recorded, tmp_path):
    scenario = recorded(train_behind_threads).fit()
    assert (scenario.origin.feed.kind, scenario.loader.num_workers) == ("threads", 2)
    scenario.save(tmp_path / "s.toml")
    assert simloader.load(tmp_path / "s.toml").origin.feed == scenario.origin.feed
    with pytest.raises(simloader.InputError, match="cannot change this feed"):
        simloader.validate(scenario, command=[sys.executable, "-c", ""])


@pytest.mark.slow
def test_a_pool_is_advised_by_its_own_setting(recorded, line_of):
    def loop():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            train(pool.imap(read_rows, range(70)).__next__, 70)

    scenario = recorded(loop).fit()
    assert (scenario.origin.feed.kind, scenario.data.stages[0].line) == ("processes", line_of("the slow read"))
    assert simloader.tune(scenario, max_workers=2).edits[0]["setting"] == "processes"


@pytest.mark.slow
def test_more_threads_are_not_advised_for_python_code(recorded):
    def compute(batches):
        for _ in range(BATCHES):
            sum(number * number for number in range(600_000))
            batches.put([[0.0] * 3])

    def loop():
        threading.Thread(target=compute, args=(batches := queue.Queue(2),)).start()
        train(batches.get)

    assert not simloader.tune(recorded(loop).fit()).edits


def test_producers_that_cannot_be_seen_leave_the_wait_and_no_advice(recorded):
    explained = recorded(lambda: train(lambda: threading.Event().wait(0.02) or [[0.0] * 3]))
    tuning = simloader.tune(explained.fit())
    assert "cannot see what limits its producers" in explained.verdict and explained.wait_s > 0
    assert not tuning.edits and not tuning.remedies


def test_an_embedding_job_is_measured_and_leaves_no_hook(recorded, line_of):
    net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))

    @torch.no_grad()
    def loop():
        for rows in (read_rows() for _ in range(20)):  # the generator
            net(torch.tensor(rows))

    explained = recorded(loop)
    assert (explained.batches, explained.fit().origin.feed.line) == (19, line_of("the generator"))
    assert not vars(torch.nn.modules.module)["_global_forward_pre_hooks"] and sys.getswitchinterval() == 0.005


def play():
    net, seen = torch.nn.Linear(3, 3), torch.zeros(1, 3)
    for _ in range(15):
        action = net(seen)
        seen = torch.tensor(read_rows(action))  # the answer


def test_a_line_that_needs_the_models_answer_is_a_feed_only_if_it_is_named(recorded, line_of):
    with pytest.raises(simloader.InputError, match="name it with --feed"):
        recorded(play)
    for name in ("read_rows", f"test_feeds.py:{line_of('the answer')}"):
        assert recorded(play, feed=name).fit().origin.feed.line == line_of("the answer")
    with pytest.raises(simloader.InputError, match="--feed"):
        recorded(play, feed="no_such_function")


@pytest.mark.parametrize("flags", [("--feed", "a b"), ("--feed", "a.py:0"), ("--feed", "draw", "--loader", 0)])
def test_a_bad_feed_is_refused_before_the_program_starts(cli, flags):
    outcome = cli("record", *flags, "--", sys.executable, "-c", "print('started')")
    assert outcome.status == 2 and "--feed" in outcome.err and "started" not in outcome.out


def test_stop_after_ends_a_loop_without_a_loader(recorded):
    assert 25 <= recorded(lambda: train(read_rows, 10**6), stop_after=25).batches < 10**6


def test_a_trial_measures_such_a_loop_and_undoes_its_checkpoint(cli, tmp_path):
    (tmp_path / "cwd" / "best.pt").write_text("mine")
    (tmp_path / "endless.py").write_text(
        "import time, torch\n"
        "def draw():\n"
        "    time.sleep(0.03); return torch.ones(2, 3)\n"
        "net = torch.nn.Linear(3, 1)\n"
        "while True:\n"
        "    net(draw()).sum().backward()\n"
        "    torch.save(net.bias, 'best.pt')\n"
    )
    tuning = cli("tune", "--json", "--check", "--max-workers", 2, "--", sys.executable, tmp_path / "endless.py").json
    assert (tuning["loop"][0]["name"], tuning["loop"][0]["line"], tuning["settings"]) == ("waiting for data", 6, {})
    assert "cannot change" in tuning["check"]["error"] and (tmp_path / "cwd" / "best.pt").read_text() == "mine"
