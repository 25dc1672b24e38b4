"""A file as people really save it reads like a clean one, or gets a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import re
import zlib

import numpy as np
import pytest
import writers as w
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import codes, read, rows, share, simulated
from xopen import xopen

import simloader
from simloader import InputError
from simloader.api.logged_run import looks_like_scenario, open_log
from simloader.logs import loops, source

RUN = simulated(batches=100)
LOGS = {
    "meter": w.meter(RUN),
    "meter, every tenth": w.meter(RUN, 10),
    "timm": w.timm(RUN, 10),
    "MetricLogger": w.metric_logger(RUN, 10),
    "mmengine": w.mmengine(RUN),
    "mmcv": w.mmcv(RUN, 10),
    "mmcv's JSON": w.mmcv_json(RUN, 10),
    "detectron2": w.detectron2(RUN),
    "open_clip": w.open_clip(RUN, 10),
    "LeRobot": w.lerobot(RUN, 20),
    "Lightning": w.lightning(RUN),
    "home-made": w.home_made(RUN),
    "Paddle": w.paddle(RUN),
    "Megatron": w.megatron(RUN),
    "Coqui": w.coqui(RUN),
}
NOISE = (
    "=> loading checkpoint 'model_12.pth'",
    "UserWarning: Corrupt EXIF data.  Expecting to read 4 bytes but only got 0.",
    "Dataset ready, data loading time: 35.2s",
    " * Acc@1 71.250 Acc@5 90.100",
    "Waiting 5 seconds for the server; data 100 files; Größe ✓",
    "",
    "12345",
)


def each_line(change):
    return lambda text: "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


MESSES = {
    "other output": each_line(lambda number, line: f"{NOISE[number % 7] if number < 9 else NOISE[number % 2]}\n{line}"),
    "colours": each_line(lambda _, line: re.sub(r"(\d+\.\d+)", "\x1b[1;36m\\1\x1b[0m", line)),
    "progress bars": each_line(lambda number, line: f"\r 12%|██▏  | {number}/999 [00:05<00:40,  2.10it/s]{line}"),
    "cleared bars": each_line(lambda _, line: f"\r 12%|█ | 1/9 [00:05<00:40, 2.10it/s]\r{' ' * 40}\r{line}"),
    "rank prefix": each_line(lambda _, line: f"[rank0]: {line}"),
    "srun prefix": each_line(lambda _, line: f" 0: {line}"),
    "line numbers": each_line(lambda number, line: f"{number + 1}: {line}"),
    "upper case": str.upper,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "full-width colons": lambda text: text.replace(": ", "\uff1a "),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
}


def zstd_of(text):
    with xopen(packed := io.BytesIO(), "wb", format="zst", threads=0) as file:
        file.write(text.encode())
    return packed.getvalue()


SAVINGS = {
    "UTF-8": str.encode,
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "cp1252": lambda text: text.encode("cp1252", "replace"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "bzip2 at level 1": lambda text: bz2.compress(text.encode(), 1),
    "zstd": zstd_of,
    "UTF-8 with a stray byte": lambda text: b"\x81\n" + text.encode(),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
}


def figures(content, **flags):
    summary = read(content, **flags).summary
    return [summary[key] for key in ("batches", "wait_s", "total_s", "stall_period", "bottleneck")]


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("name", LOGS)
def test_each_mess_gives_the_clean_result(name, mess):
    assert figures(MESSES[mess](LOGS[name])) == figures(LOGS[name])


@pytest.mark.parametrize("saving", SAVINGS)
def test_each_way_of_saving_gives_the_clean_result(saving):
    for text in (*LOGS.values(), w.table(RUN).replace("\n", "\r\n")):
        assert figures(SAVINGS[saving](text)) == figures(text)


@settings(max_examples=100)
@given(
    name=st.sampled_from(list(LOGS)),
    messes=st.sets(st.sampled_from(["other output", "colours", "rank prefix", "upper case", "CRLF"])),
    saving=st.sampled_from(list(SAVINGS)),
)
def test_messes_combine(name, messes, saving):
    text = LOGS[name]
    for mess in sorted(messes, key=["upper case", "rank prefix", "other output", "colours", "CRLF"].index):
        text = MESSES[mess](text)
    assert figures(SAVINGS[saving](text)) == figures(LOGS[name])


@pytest.mark.parametrize("name", [name for name in LOGS if name not in ("detectron2", "Paddle", "Coqui")])
def test_time_prefixes_and_decimal_commas(name):
    assert figures(each_line(lambda _, line: f"[2024-03-09 12:00:01,123][INFO] {line}")(LOGS[name])) == figures(
        LOGS[name]
    )
    if "JSON" not in name:
        assert figures(re.sub(r"(\d)\.(\d)", r"\1,\2", LOGS[name])) == figures(LOGS[name])


@pytest.mark.parametrize("name", [*LOGS, "table"])
def test_reading_in_small_pieces_changes_nothing(name, monkeypatch):
    text = LOGS.get(name) or w.table(RUN)
    whole = figures(text)
    monkeypatch.setattr(source, "CHUNK_BYTES", 701)
    monkeypatch.setattr(loops, "HELD_LINES", 1)
    monkeypatch.setattr(loops, "_LEAST_LINES", 12)
    pieces = figures(text.replace("\n", "\r\n").encode("utf-16"))
    # These two estimate a window at the edge of each piece.
    assert pieces[:3] == pytest.approx(whole[:3], rel=0.01 if name in ("MetricLogger", "detectron2") else 1e-9)
    assert pieces[3:] == whole[3:]


def test_a_long_log_keeps_exact_totals_and_a_bounded_trace():
    text = "".join(f"step {step} datatime {0.5 * (step % 4 == 0) * (step < 200_000)}\n" for step in range(320_000))
    run = read(text, step_time=0.1)
    assert (run.summary.batches, run.summary.wait_s, run.summary.stall_period) == (320_000, 25_000, 4)
    assert len(run.waits_s) == 100_000 and "waits-fall" in codes(run)


@pytest.mark.parametrize(
    "line", ["step {step} datatime {wait:.4f}", "step {step} time {time:.3f} data {wait_ms:.1f}ms", "{wait:.3f}"]
)
def test_a_last_line_cut_anywhere_is_whole_or_left_out(line):
    waits_s = [2.0, 0, 0, 0.512, 0, 0, 0.498, 0, 0, 12.345]
    text = w.home_made(w.of_waits(waits_s, 0.5), line=line)
    for cut in range(1, len(text.splitlines()[-1]) + 1):
        assert read(text[:-cut]).waits_s == pytest.approx(waits_s if cut == 1 else waits_s[:-1]), text[:-cut][-30:]


@pytest.mark.parametrize("name", ["meter, every tenth", "MetricLogger", "mmcv", "open_clip", "LeRobot"])
def test_a_loggers_last_line_cut_anywhere_is_whole_or_left_out(name):
    text = LOGS[name]
    last = text.splitlines()[-1]
    either = [figures(text), figures(text[: -len(last) - 1])]
    assert all(figures(text[:-cut]) in either for cut in range(1, len(last), 2))


def interleave(*texts):
    return "".join(line for lines in zip(*(text.splitlines(True) for text in texts), strict=True) for line in lines)


@pytest.mark.parametrize("prefix", ["[rank{}]: ", "{}: ", "[default{}]:", "[1,{}]<stdout>:", "INFO rank={} "])
def test_labelled_ranks_are_kept_apart_and_a_slow_one_is_named(prefix):
    calm = w.meter(simulated(batches=100, workers=8), 10)
    texts = [
        each_line(lambda _, line, rank=rank: prefix.format(rank) + line)(text)
        for rank, text in ((1, LOGS["meter, every tenth"]), (0, calm))
    ]
    run = read(interleave(*texts))
    assert run.summary.wait_s == read(calm).summary.wait_s
    assert run.summary.bottleneck == "unknown" and "slow-rank" in codes(run) and "Rank 1" in run.summary.verdict
    assert simloader.explain(run).max_speedup is None and simloader.explain(read(calm)).max_speedup > 1


@pytest.mark.parametrize("name", ["meter", "meter, every tenth", "mmcv", "home-made", "open_clip", "LeRobot"])
def test_lines_that_every_rank_repeats_count_once(name):
    assert figures(interleave(*[LOGS[name]] * 3)) == figures(LOGS[name])


def test_ranks_without_labels_are_averaged_in_whatever_order_they_print():
    runs = [simulated(batches=100, workers=workers) for workers in (2, 4)]
    pairs = zip(*(w.meter(run, 10).splitlines(True) for run in runs), strict=True)
    lines = [line for number, pair in enumerate(pairs) for line in (pair if number % 3 else pair[::-1])]
    lines[5], lines[6] = lines[6], lines[5]
    run = read("".join(lines))
    assert run.summary.wait_s == pytest.approx(
        np.mean([sum(epoch.wait_s.sum() for epoch in run) for run in runs]), abs=0.1
    )
    assert run.summary.batches == 200 and "2 ranks" in run.summary.findings[-1].message


def test_other_loaders_stay_out_of_the_figures():
    calm = simulated(batches=100, workers=8)
    assert figures(interleave(LOGS["meter"], w.meter(calm, heading="Test: "))) == figures(LOGS["meter"])
    short = w.meter(simulated(batches=20, epochs=5, workers=8))
    assert figures(
        interleave(short, "".join(LOGS["meter"].splitlines(True)[:100])) + "".join(LOGS["meter"].splitlines(True)[100:])
    ) == figures(LOGS["meter"])


def test_loaders_that_cannot_be_told_apart_are_refused():
    first, second = (
        "".join(f"step {step} datatime 0.{step % 3}\n" for step in range(start, start + 50)) for start in (0, 500)
    )
    with pytest.raises(InputError, match="counter keeps going back"):
        read(interleave(first, second))


def test_a_restart_counts_as_a_new_start():
    crashed = "".join(w.meter(RUN, 10).splitlines(True)[:5])
    run = read(crashed + "slurmstepd: JOB CANCELLED\n" + w.meter(RUN, 10))
    assert run.summary.batches == 241 and "starts again 1 time" in run.summary.findings[-1].message
    assert run.summary.wait_s == pytest.approx(RUN[0].wait_s[:41].sum() + 2 * RUN[0].wait_s.sum(), abs=0.15)
    # Resumed in mid-epoch, with fresh meters
    resumed = re.sub(r"\[ *(\d+)/100\]", lambda found: f"[{int(found[1]) + 30}/100]", crashed)
    assert figures(crashed + resumed)[:2] == pytest.approx([82, 2 * RUN[0].wait_s[:41].sum()], abs=0.05)


def test_an_excerpt_from_the_middle_has_no_start_up():
    run = read("".join(LOGS["mmcv"].splitlines(True)[4:10]))
    assert (run.summary.batches, rows(run)["Start-up"]) == (60, "no line covers it")
    assert run.summary.wait_s == pytest.approx(RUN[0].wait_s[40:].sum(), abs=0.03)


def test_json_records_in_an_array_or_over_many_lines():
    records = [json.loads(line) for line in LOGS["mmcv's JSON"].splitlines()]
    floats = "\n".join(json.dumps(json.loads(json.dumps(record), parse_int=float)) for record in records)
    for text in (
        floats,
        json.dumps(records),
        "\n".join(json.dumps(record, indent=2, sort_keys=True) for record in records),
    ):
        assert figures(text) == figures(LOGS["mmcv's JSON"])


def test_a_pipe_that_gives_a_few_bytes_at_a_time():
    packed = gzip.compress(LOGS["mmcv"].encode())
    pieces = [packed[:1], *(packed[start : start + 7] for start in range(1, len(packed), 7))]
    assert open_log(Pipe(iter(pieces))).summary.batches == 200


def test_a_cut_off_archive_is_read_up_to_the_cut():
    packed = gzip.compress(w.home_made(simulated(batches=2000, spread=0.3)).encode())
    run = read(packed[: len(packed) // 2])
    assert 1500 < run.summary.batches < 2500 and "compressed file is cut off" in str(run.summary.findings)


class Pipe(io.RawIOBase):
    def __init__(self, pieces):
        self.pieces, self.rest, self.given = pieces, b"", 0

    def read(self, size):
        self.rest = self.rest or next(self.pieces, b"")
        piece, self.rest = self.rest[:size], self.rest[size:]
        self.given += len(piece)
        assert self.given < 2**24, "it read on and on"
        return piece


@pytest.mark.parametrize("start", [b"", b'{"traceEvents": ["', b"[{"])
def test_an_endless_line_is_refused_early(start):
    with pytest.raises(InputError, match=r"longer than|larger than"):
        open_log(Pipe(iter([start + b"a" * 2**16] * 1000)))


@pytest.mark.parametrize("filling", [b"a" * 999 + b"\n", b"step 1 datatime 0.5" + b" " * 80 + b"\n"])
def test_a_decompression_bomb_is_refused_early(filling):
    packer = zlib.compressobj(wbits=31)
    pieces = (packer.compress(filling * (2**20 // len(filling))) + packer.flush(zlib.Z_SYNC_FLUSH) for _ in range(40))
    with pytest.raises(InputError, match="decompression bomb"):
        open_log(Pipe(pieces))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("loss 0.5\n", "no timings were found. Looked for.*data_time.*simloader tune"),
        ("\n".join(NOISE), "no timings were found"),
        (bytes(range(256)) * 9, "no timings were found"),
        (b"PK\x03\x04....", "zip archive"),
        (b"\x1f\x8b" + b"garbage" * 9, "compression is damaged"),
        ("".join(f"epoch {epoch} data time {epoch % 2}.5\n" for epoch in range(5)), "one line for each epoch"),
        ("".join(f"step {step} data time {step}.5\n" for step in range(20)), "running total"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@settings(max_examples=200)
@given(name=st.sampled_from([*LOGS, "table", "list"]), data=st.data())
def test_a_damaged_log_gives_sane_figures_or_a_message(name, data):
    text = LOGS.get(name) or (w.table(RUN) if name == "table" else w.home_made(RUN, line="{wait:.2f}"))
    text = "".join(text.splitlines(True)[: data.draw(st.integers(1, 14))])
    for _ in range(data.draw(st.integers(0, 4))):
        start = data.draw(st.integers(0, len(text)))
        patch = data.draw(st.sampled_from(["", "\n", "-", ",", ";", '"', "0", "9" * 30, "e99", "nan", "[", "\t", "/0"]))
        text = text[:start] + patch + text[start + data.draw(st.integers(0, 12)) :]
    try:
        run = read(text, num_workers=2)
    except InputError:
        return
    json.dumps([run.summary, run.waits_s], allow_nan=False)
    assert 0 <= (run.summary.wait_fraction or 0) <= 1 and run.summary.batches > 0 and repr(run)


@pytest.mark.parametrize(
    ("text", "is_scenario"),
    [
        ("# mine\n[data]\nsamples = 16\nsample_time = 250ms\n", True),
        ('name = "slow data time"\r\n[Loader]\r\nnum_wrkers = 2\r\n', True),
        ("[dtaa]\nsamples = 16\n", True),
        ('{\n "version": 1,\n "data": {"samples": 1', True),
        ('{"loader": {"num_workers": 2}}', True),
        ("[2.1, 0, 0, 0.47]", False),
        ("waits = [2.1, 0, 0, 0.47]", False),
        ('{"schemaVersion": 1, "traceEvents": [', False),
        ("lr = 0.1\n[data]\nroot = '/x'\n" + LOGS["mmcv"], False),
        ("Starting\n[data]\nroot = '/x'\n", False),
        *((text, False) for text in LOGS.values()),
    ],
    ids=lambda value: str(value)[:16],
)
def test_scenarios_are_told_from_logs_by_their_content(text, is_scenario):
    for encoding in ("utf-8", "utf-16"):
        assert looks_like_scenario(text.encode(encoding)[:8192], "file.txt") == is_scenario


def test_the_share_survives_lost_lines():
    lines = w.home_made(simulated(batches=400)).splitlines(True)
    run = read("".join(lines[:100] + lines[140:]))
    assert run.summary.wait_fraction == pytest.approx(share(simulated(batches=400)), abs=0.005)
    assert "leave out 40 batches" in run.summary.findings[-1].message
