import pytest

import simloader


@pytest.fixture
def recorded(tmp_path):
    """Runs a loop in this process, and explains its recording."""

    def record(loop, **options):
        with simloader.record(tmp_path / "rec", force=True, **options):
            loop()
        return simloader.explain(tmp_path / "rec")

    return record


@pytest.fixture
def line_of(request):
    """The line of the test's own file that ends with this comment."""

    def find(comment):
        lines = request.path.read_text().splitlines()
        return next(number for number, text in enumerate(lines, 1) if text.endswith(f"# {comment}"))

    return find
