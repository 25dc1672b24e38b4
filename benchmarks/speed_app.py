"""The time from moving a control of the app until the player shows the new run, in a real Chromium."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

from playwright.sync_api import sync_playwright

# A frame after the player holds another run, that run has been painted.
_WATCH = """() => {
  const parts = () => [...document.querySelectorAll(".st-key-player *")];
  const shown = () => parts().find(each => each.shadowRoot)?.shadowRoot.shown;
  window.redrawn = new Promise((resolve, reject) => {
    let pressedMs;
    document.addEventListener("keydown", event => { pressedMs = event.timeStamp; }, { once: true, capture: true });
    const before = shown().data;
    const look = () => (shown()?.data ?? before) === before
      ? requestAnimationFrame(look)
      : requestAnimationFrame(() => resolve(performance.now() - pressedMs));
    look();
    setTimeout(() => reject(new Error("The player did not change.")), 10000);
  });
}"""


@contextmanager
def open_app():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "simloader", "app", "--no-browser", "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
                viewport={"width": 1366, "height": 768}
            )
            for _ in range(300):
                with socket.socket() as knock:
                    if knock.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            page.goto(f"http://127.0.0.1:{port}")
            page.locator("canvas.stage").wait_for(timeout=60_000)
            yield page
    finally:
        server.terminate()
        server.wait()


def slider_s(moves=7):
    """The median over moves of the workers' slider, each to a value that the app has not yet simulated."""
    delays_s = []
    with open_app() as page:
        for _ in range(moves):
            page.wait_for_timeout(1500)
            page.evaluate(_WATCH)
            page.get_by_role("slider", name="Workers").press("ArrowRight")
            delays_s.append(page.evaluate("window.redrawn") / 1000)
    return median(delays_s)
