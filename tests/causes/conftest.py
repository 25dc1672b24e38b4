import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def loaders():
    return runpy.run_path(str(Path(__file__).with_name("datasets_of_each_kind.py")))
