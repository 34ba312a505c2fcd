"""The page itself, in Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from scenes import RAW, Server, backbone, encoded, eventually, plain, square_detector, squares

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and (driver := shutil.which("chromedriver"))):
        pytest.skip("chromium and chromium-driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser, server, width):
        self.browser = browser
        size = {"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get("about:blank")
        browser.get_log("browser")
        query = f"?token={server.token}" if server.token else ""
        browser.get(f"http://127.0.0.1:{server.port}/{query}")

    def __getitem__(self, selector):
        def usable():
            found = self.browser.find_elements("css selector", selector)
            return found and found[0].is_displayed() and found[0].is_enabled() and found[0]

        return eventually(usable)

    def shows(self, selector, text):
        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        eventually(lambda: text in self.browser.execute_script(script, selector))

    def mouse(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.browser, duration=0)

    def check_clean(self):
        assert self.browser.get_log("browser") == []
        assert self.browser.execute_script("return document.body.scrollWidth <= innerWidth")
        self.browser.get("about:blank")


def test_collect_two_classes_teach_and_correct_on_a_phone(chromium, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backbone().save("start.timlcy")
    odd = "<img src=x onerror=alert(1)>"
    with Server(f"start.timlcy {RAW} --data examples --threads 1") as server:
        server.show(plain("red"))
        page = Page(chromium, server, 375)
        page.shows("#answer", "Nothing is taught yet")
        for number, (label, colour) in enumerate([("apple", "red"), (odd, "blue")], 1):
            page["#new-name"].send_keys(f"{label}\n")
            card = f".class:nth-child({number})"
            server.show(plain(colour))
            page.mouse().click_and_hold(page[f"{card} .collect"]).perform()
            for seed in range(3):
                server.show(plain(colour, seed))
                page.shows(f"{card} .count", f"{seed + 1} example")
            page.mouse().release().perform()
            page[f"{card} .collect[aria-pressed=false]"]
        page["#teach"].click()
        page.shows("#answer .bar", odd)
        server.show(plain("red", 8))
        page.shows("#answer .bar", "apple")
        page["#download"]

        # One press says that green is the second class too.
        server.show(plain("green"))
        page["#corrections button:nth-child(2)"].click()
        page.shows(".class:nth-child(2) .count", "4 examples")
        page.shows("#lesson", "knows all")
        page.shows("#answer .bar", odd)

        Path("photo.png").write_bytes(encoded(plain("red", 20)))
        chromium.find_element("css selector", ".class input").send_keys(str(tmp_path / "photo.png"))
        page.shows(".class .count", "4 examples")
        page[".class .strip button"].click()
        page["#editor-move button"].click()
        page.shows(".class:nth-child(2) .count", "5 examples")
        page[".class .strip button"].click()
        page["#editor-delete"].click()
        page.shows(".class .count", "2 examples")
        assert [len(os.listdir(f"examples/{label}")) for label in ("apple", odd)] == [2, 5]
        page.check_clean()


def test_drag_a_line_and_see_the_counts(chromium, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    square_detector().save("m.timlcy")
    with Server(f"m.timlcy {RAW} --host 0.0.0.0") as server:
        eventually(lambda: server.show(squares(("red", 50, 48)))["present"])
        page = Page(chromium, server, 1100)
        page.shows("#answer", "red")
        page["#draw-line"].click()
        drag = page.mouse().move_to_element_with_offset(page["#picture"], 0, -150).click_and_hold()
        drag.move_by_offset(0, 300).release().perform()
        x1, y1, x2, y2 = eventually(lambda: server("GET", "/api/state")["line"])
        assert x1 == x2 == 64 and y1 < 30 < 66 < y2
        for x in range(50, 80, 3):
            server.show(squares(("red", x, 48)))
        page.shows("#counts", "1crossed right")
        page.shows("#events", "red #1 crossed right")
        page.check_clean()
