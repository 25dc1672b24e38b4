import os
import re
import shutil
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from streamlit.testing.v1 import AppTest

MAIN = Path(__file__).parents[2] / "app" / "main.py"
PATIENCE_S = 120


@pytest.fixture(autouse=True)
def own_list(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def live_recording(tmp_path_factory):
    """Of `simloader run -- python benchmarks/live_workloads.py remote --seconds 12`: from 1 worker to 7."""
    folder = tmp_path_factory.mktemp("run")
    shutil.unpack_archive(Path(__file__).with_name("live.tar.xz"), folder, filter="data")
    return folder / "live"


@pytest.fixture
def visit(monkeypatch):
    """Opens a page of the app without a browser. The keywords are the URL's parameters."""
    # Streamlit puts its script in the place of the main module, which later tests' spawned processes would import.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def open_page(page=None, **parameters):
        app = AppTest.from_file(MAIN, default_timeout=PATIENCE_S)
        app.query_params.update(parameters)
        app.run()
        if page:
            app.switch_page(f"screens/{page}.py").run()
        assert not app.exception
        return app

    return open_page


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        names = (os.environ.get("SIMLOADER_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
        found = next(filter(None, map(shutil.which, (*names, playwright.chromium.executable_path))), None)
        if found is None:
            give_up = pytest.fail if os.environ.get("SIMLOADER_REQUIRE_BROWSER") else pytest.skip
            give_up("No Chromium was found, so the browser tests did not run. Try: make browser")
        expect.set_options(timeout=PATIENCE_S * 1000 / 4)
        yield (launched := playwright.chromium.launch(executable_path=found))
        launched.close()


@pytest.fixture
def page(browser):
    """A laptop's window, in which no script may fail and nothing may be fetched from another host."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    page, problems = context.new_page(), []
    foreign = re.compile(r"^(?!http://127\.0\.0\.1:|file:|data:|blob:)")
    page.on("pageerror", problems.append)
    context.route(foreign, lambda route: (problems.append(route.request.url), route.abort()))
    yield page
    context.close()
    assert not problems


@pytest.fixture
def still_page(page):
    """The player starts paused, which leaves the cores to a long journey."""
    page.emulate_media(reduced_motion="reduce")
    return page


@contextmanager
def running_app(folder):
    """The address of the app, started in `folder` as its users start it, with its data folder in there."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "simloader", "app", "--no-browser", "--port", str(port)]
    process = psutil.Popen(command, cwd=folder, env=os.environ | {"XDG_DATA_HOME": str(folder / "data")})
    try:
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline_s, "The app did not start."
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        children = process.children()
        process.terminate()
        process.wait()
        assert not psutil.wait_procs(children, PATIENCE_S / 4)[1], "The server outlived its command."


@pytest.fixture
def start_app():
    return running_app


@pytest.fixture(scope="module")
def shared_server(browser, tmp_path_factory):
    with running_app(folder := tmp_path_factory.mktemp("server")) as address:
        yield address, folder


@pytest.fixture
def server(shared_server):
    """With an empty list."""
    address, folder = shared_server
    for item in folder.glob("data/simloader/app/*/"):
        shutil.rmtree(item)
    return address
