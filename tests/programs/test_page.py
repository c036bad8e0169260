"""The status page, in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import program, settles, until

MARKUP = "<img src=x onerror=\"document.title='owned'\">"


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,1100"
    if os.geteuid() == 0:
        flags += " no-sandbox"
    for flag in (*flags.split(), "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path}/chromium")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def text(browser, name):
    return browser.execute_script("return document.getElementById(arguments[0]).innerText", name)


def photograph(browser, name):
    if folder := os.environ.get("SCREENSHOTS"):
        browser.find_element("tag name", "body").screenshot(str(Path(folder) / f"{name}.png"))


def test_it_shows_everything_live_in_light_and_dark(etcd, serve, browser):
    hook = '[hooks.nginx]\nservice = "web"\ncommand = ["true"]\n'
    daemon = serve(WEB + 'min_version = "1.0.0"\n' + WEB.replace("web", "search") + hook)
    browser.get(daemon.url)
    until(lambda: "etcd has no key" in text(browser, "keys"))
    for n, version in enumerate(["1.4.0", "1.4.0", "1.5.0", "1.5.0", "0.9.2"], 1):
        fields = {"Stopping": n == 1, "ServerLabels": {"zone": "abc"[n % 3]}}
        etcd.put(f"svc/web/{n}", session(f"127.0.0.1:{8000 + n}", version, **fields))
    etcd.put("svc/web/6", session("0.0.0.0:8006"))
    etcd.load({f"svc/search/{n}": session(f"127.0.0.1:{9000 + n}", "3.2.1") for n in range(3)})
    daemon.get("/v1/traefik", headers={"User-Agent": "Go-http-client/1.1"})
    for name, expected in {
        "keys": ["draining", "below the minimum", "cannot be dialled"],
        "services": ["1.5.0", "3.2.1", "fresh"],
        "consumers": ["nginx", "Go-http-client"],
        "changes": ["127.0.0.1:8004 joined"],
    }.items():
        until(lambda name=name, parts=expected: all(p in text(browser, name) for p in parts))
    backgrounds = set()
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        backgrounds.add(browser.execute_script("return getComputedStyle(document.body).background"))
        photograph(browser, scheme)
    assert len(backgrounds) == 2
    requested = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert all(url.startswith(daemon.url) for url in requested)
    assert browser.get_log("browser") == []
    etcd.kill()
    until(lambda: "stale" in text(browser, "services") and "out of reach" in text(browser, "link"))
    photograph(browser, "stale")
    daemon.stop()
    until(lambda: "out of date" in text(browser, "problems"))


def test_10000_instances_by_keyboard_and_record_text_stays_text(etcd, serve, browser):
    etcd.load({f"svc/big/{n:05}": session(f"127.0.0.1:{n + 1}") for n in range(10_000)})
    etcd.put(f"svc/big/{MARKUP}", session("127.0.0.2:1", MARKUP, ServerLabels={MARKUP: MARKUP}))
    browser.get(serve(WEB + WEB.replace("web", "big")).url)
    until(lambda: "big" in text(browser, "services"))

    def press(*keys):
        webdriver.ActionChains(browser).send_keys(*keys).perform()

    press(Keys.TAB * 5, Keys.ENTER)
    until(lambda: text(browser, "shown").endswith("100 of 10001"))
    press(Keys.TAB * 3, Keys.ENTER)
    until(lambda: text(browser, "shown").startswith("101"))
    photograph(browser, "large")
    browser.find_element("id", "search").send_keys("onerror")
    settles(lambda: text(browser, "keys").count(MARKUP), 4)
    assert (browser.title, browser.find_elements("tag name", "img")) == ("discoverd", [])
