"""Reading the files of a recording."""

import pytest

from simloader.trace.row_files import RowFile
from simloader.trace.row_lines import line_of
from simloader.trace.rows import FetchRow, ReportRow


def read(tmp_path, lines):
    (path := tmp_path / "rows.jsonl").write_text("".join(lines))
    return RowFile(path)


def fetch(number, indices=()):
    return FetchRow(0, 0, number, 2, 1.0, 2.0, 0.5, indices=indices)


def test_damaged_lines_of_a_long_file_cost_only_themselves(tmp_path):
    lines = [line_of(fetch(number)) for number in range(1200)]
    damage = {
        0: "{\n",
        499: lines[499].replace("0.5000000", "NaN"),
        500: '{"row":"unknown"}\n',
        501: '{"row":[]}\n',
        502: lines[502].replace("}", ',"indices":[0.5]}'),
        1199: "7\n",
    }
    file = read(tmp_path, [damage.get(number, line) for number, line in enumerate(lines)])
    assert [row.number for row in file.take(FetchRow)] == [number for number in range(1200) if number not in damage]
    assert file.damaged_lines == len(damage)


@pytest.mark.parametrize("indices", [[7, 2**32 - 1], [7, 2**32], [-1, 3], [3, "a.jpg"], "0..5"])
def test_indices_of_any_kind_come_back(tmp_path, indices):
    (row,) = read(tmp_path, [line_of(fetch(0, indices))]).take(FetchRow)
    assert list(row.indices) == list(indices)


def test_a_name_that_is_not_unicode_comes_back(tmp_path):
    report = ReportRow("hang", "on /data/caf\udce9.jpg")
    assert read(tmp_path, [line_of(report)]).take(ReportRow) == [report]
