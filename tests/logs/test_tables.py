import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import read

import simloader
from simloader import InputError

WAITS_S = [2.1, 0, 0, 0.47, 0, 0, 0.5, 0]


def lines(pattern, comma=False):
    text = "".join(pattern.format(n=n, s=wait_s, ms=round(wait_s * 1000)) + "\n" for n, wait_s in enumerate(WAITS_S))
    return text.replace(".", ",") if comma else text


@pytest.mark.parametrize(
    "text",
    [
        "2.10, 0, 0, 0.47, 0, 0, 0.50, 0",
        "2.1,0,0,.47,0,0,.5,0\n",
        "2.1 0 0 0.47 0 0 0.5 0",
        "2,1; 0; 0; 0,47; 0; 0; 0,5; 0",
        "2,1 0 0 0,47 0 0 0,5 0",
        "[2.1, 0, 0, 0.47,\n 0, 0, 0.5, 0]",
        "[2.1  0.   0.   0.47\n 0.   0.   0.5  0.  ]",
        "waits_ms = [2100, 0, 0, 470, 0, 0, 500, 0]",
        '{"waits_s": [2.1, 0, 0, 4.7e-1, 0, 0, 0.5, 0]}',
        "2.1 s, 0 s, 0 s, 470 ms, 0 s, 0 s, 500 ms, 0 s",
        "# seconds\n2.10, 0, 0, 0.47, 0, 0, 0.50, 0\n",
        "Measured with 3 workers:\n2.10, 0, 0, 0.47, 0, 0, 0.50, 0\n",
        '```json\n["2.1", "0", "0", "0.47", "0", "0", "0.5", "0"]\n```\n',
        lines("{s}"),
        lines("{s}").rstrip(),
        lines("{s},"),
        lines("{s:.2f}", comma=True),
        lines("{s:.18e}"),
        lines("{ms} ms"),
        "My waits, in ms\n\n" + lines("{ms}"),
        "Wait (ms)\n" + lines("{ms}"),
        "step,loss,data_time\n" + lines("{n},0.25,{s}") + "Total,,3.07\n",
    ],
)
def test_a_bare_list_however_it_is_written(text):
    run = read(text)
    assert run.waits_s == pytest.approx(WAITS_S)
    assert (run.summary.stall_period, run.summary.wait_fraction, run.summary.total_s) == (3, None, None)


@pytest.mark.parametrize(
    "text",
    [
        "wait,step\n" + lines("{s},0.5"),
        "wait_ms,step_ms\n" + lines("{ms},500"),
        "Wait (ms)\tStep time [s]\n" + lines("{ms}\t0.5"),
        "Run 7, on 3 workers\n\nBATCH;WAIT (S);STEP (S)\n" + lines("{n};{s};0.5", comma=True),
        "sep=;\nwait;step_time\n" + lines("{s};0.5", comma=True),
        '"step","data time","step time"\r\n' + lines('"{n}","{s}","0.5"').replace(".", ",").replace("\n", "\r\n"),
        ",wait_s,step_s,\n" + lines("{n},{s},0.5,") + ",,,\n",
        "step  wait in ms  compute (ms)\n".replace("wait in ms", "wait_ms") + lines("{n:>4}  {ms:>7}  500"),
        "wait_s,step_s,notes; remarks\n" + lines("{s},0.5,ok"),
        "batch,\twait_s,\tstep_s\n" + lines("{n},\t{s},\t0.5"),
        'wait_s,step_s,the "top" score\n' + lines("{s},0.5,1"),
        "| batch | wait | step |\n|---|---|---|\n" + lines("| {n} | {s} | 0.5 |"),
        'wait_ms,step_ms\n"2,100.0",500\n' + lines("{ms},500").split("\n", 1)[1],
        "batch,wait,step\n" + "".join(reversed(lines("{n},{s},0.5").splitlines(True))),
        "iter,data_time,time\n" + "".join(f"{n + 1},{wait_s},{wait_s + 0.5}\n" for n, wait_s in enumerate(WAITS_S)),
    ],
)
def test_a_table_with_steps_however_it_is_saved(text):
    run = read(text)
    assert run.waits_s == pytest.approx(WAITS_S)
    assert (run.summary.total_s, run.summary.wait_s, run.summary.stall_period) == pytest.approx((7.07, 3.07, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wait,step\n" + lines("{s},0.5", comma=True), "decimal commas"),
        ("wait_ms\tstep_ms\n2,100\t500\n0\t500\n", "'2,100' may be a decimal comma or group thousands"),
        ("wait,step_ms\n" + lines("{ms},500"), "'wait' names no unit"),
        ("wait_time,data_time\n" + lines("{s},0.5"), "could each be the wait"),
        ("loss,accuracy\n" + lines("{s},0.5"), "none of the columns"),
        ("loss\n" + lines("{s}"), "called 'loss'"),
        (lines("{s},0.5,7,1"), "no header"),
        (lines("{n}\t{s}"), "no header"),
        ("wait\n0.5\n-0.25\n0.5\n", "line 3: '-0.25' holds a time below zero"),
        ("2,1,0,0,0,47", "decimal commas or stand between"),
    ],
)
def test_an_ambiguous_table_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_blank_wait_keeps_its_place_and_is_reported():
    run = read("wait,step\n" + lines("{s},0.5").replace("0,0.5\n", "n/a,0.5\n", 1))
    assert (run.summary.batches, run.summary.stall_period) == (7, 3)
    assert "leave out 1 batch" in run.summary.findings[-1].message


def test_a_runs_own_table_of_batches_reads_back():
    run = simloader.simulate("every-nth", samples=96, ranks=2, epochs=2)
    logged = read(run.batches.to_csv(index=False))
    assert logged.waits_s == pytest.approx(run.waits_s)
    assert logged.summary.epoch_s == pytest.approx(run.summary.epoch_s)


@settings(max_examples=150)
@given(
    waits_s=st.lists(st.floats(0, 999) | st.just(0.0), min_size=2, max_size=9),
    spelling=st.sampled_from(["{!r}", "{:.12e}", "{:.12f}", "{:.13g}"]),
    delimiter=st.sampled_from(",;\t"),
)
def test_numbers_read_as_python_reads_them(waits_s, spelling, delimiter):
    text = "".join(f"{spelling.format(wait_s)}{delimiter}0.5\n" for wait_s in waits_s)
    assert read(f"wait{delimiter}step\n{text}").waits_s == pytest.approx(waits_s, abs=2e-9)
