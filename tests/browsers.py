"""Chromium and Firefox at a phone's width, behind the same three calls: `goto`, `evaluate` and `click`."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

WIDTH = 320
# With no proxy and no name look-ups, Firefox's own background services reach no host.
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}


@contextmanager
def chromium(_folder):
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program)
        yield browser.new_page(viewport={"width": WIDTH, "height": 600}, offline=True)


@contextmanager
def firefox(folder):
    """Through Mozilla's own driver, as Playwright needs a patched Firefox."""
    marionette = pytest.importorskip("marionette_driver.marionette")
    program = shutil.which("firefox-esr") or pytest.skip("needs Firefox")
    driver = marionette.Marionette(port=0)  # it picks a free port
    settings = (OFFLINE | {"marionette.port": driver.port}).items()
    (folder / "user.js").write_text("".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings))
    # The driver would start it by forking, which is unsafe once JAX has threads.
    with subprocess.Popen([program, "--headless", "--marionette", "--profile", folder]) as process:
        try:
            driver.start_session()
            yield FirefoxPage(driver, folder / "frame.html")
        finally:
            driver.cleanup()
            process.terminate()


class FirefoxPage:
    def __init__(self, driver, frame):
        self.driver, self.frame = driver, frame

    def goto(self, address):
        """In a frame, as Firefox's window cannot be made so narrow."""
        self.frame.write_text(f'<iframe src="{address}" width="{WIDTH}" height="600"></iframe>')
        self.driver.navigate(self.frame.as_uri())
        self.driver.switch_to_frame(0)

    def evaluate(self, function, argument=None):
        return self.driver.execute_script(f"return ({function})(arguments[0])", [argument])

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()
