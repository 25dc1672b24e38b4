from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
EXPECTED = {
    "1-why-every-nth-batch-stalls": ("stalling at every 3rd batch", "mountPlayer"),
    "2-more-workers-or-faster-storage": ("20 workers on the disk: 1.0 times", "trainer"),
    "3-calibrate-predict-validate": ("real runs differ by", "total_high_s"),
    "4-plan-a-node-and-price-the-stall": ("GPU-hours are idle", "To keep 8 accelerators 95% busy"),
    "5-tune-and-run-a-program": ("--workers", "Before and after each change"),
}


FIRST, *OTHERS = sorted(NOTEBOOKS.glob("*.ipynb"))


@pytest.mark.parametrize(
    "path", [FIRST, *(pytest.param(path, marks=pytest.mark.slow) for path in OTHERS)], ids=lambda path: path.stem
)
def test_a_study_runs_and_shows_its_result(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for words in EXPECTED[path.stem]:
        assert words in str(outputs)
