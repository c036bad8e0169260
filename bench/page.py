"""The status page in Chromium: how soon it opens, and what it costs the daemon while open."""

import time
from contextlib import closing
from itertools import count, pairwise
from statistics import median

from bench.latency import await_idle
from bench.rig import CORES, RUNS, cpu, ms, record
from tests.programs.browser import Browser
from tests.support.daemon import PATTERN
from tests.support.proxy import Proxy
from tests.support.system import until

WATCHED = 20  # seconds
# Gives the milliseconds from the start of navigation until the whole view has been drawn.
DRAWN = """
    const done = arguments[0], main = document.querySelector("main");
    const look = () => main.querySelector("tbody") && !main.textContent.includes("Loading…")
        ? requestAnimationFrame(() => done(performance.now()))
        : setTimeout(look, 5);
    look();
"""
_salts = count(1)


def page(rig):
    browser = rig.enter_context(closing(Browser(rig.folder / "chromium")))
    for shape, keys in {
        "10,000 services": [f"svc/s{n}/0" for n in range(10_000)],
        "a service of 100,000": [f"svc/s0/{n}" for n in range(100_000)],
    }.items():
        etcd = rig.etcd(*CORES)
        etcd.load({key: record(n) for n, key in enumerate(keys)})
        daemon = rig.daemon(etcd.address, [], PATTERN, ready=False)
        until(lambda daemon=daemon: daemon.get("/readyz").status == 200, 300, step=0.1)
        await_idle(daemon.child.pid)
        link = rig.enter_context(closing(Proxy(daemon.http)))
        link.delay(0.25)
        link.narrow(2_000_000)

        def write(etcd=etcd):
            etcd.put("svc/s0/0", record(0, next(_salts)))

        views = {"overview": "", "service view": "s0", "search": "?search=127.1.7.7"}
        for view, fragment in views.items():
            near = _opening(browser, f"{daemon.url}/#{fragment}")
            far = _opening(browser, f"http://{link.address}/#{fragment}")
            watched, interval = _load(daemon, write), _interval(browser)
            browser.reset()
            alone = _load(daemon, write)
            yield (
                f"The page's {view}, {shape}",
                f"opens in {ms(near)}, or {ms(far)} over 250 ms and 2 Mbit/s; there it refreshes "
                f"every {interval:.1f} s, and the daemon uses {watched:.1%} of a core, "
                f"against {alone:.1%} with the page closed",
            )
        daemon.stop()
        etcd.kill()


def _opening(browser, url):
    def once():
        browser.open(url)
        return browser.driver.execute_async_script(DRAWN) / 1000

    return median(once() for _ in range(RUNS))


def _load(daemon, write):
    """The daemon's share of a core, with a write each second so that no reply stays cached."""
    used, started = cpu(daemon.child.pid), time.monotonic()
    for _ in range(WATCHED):
        write()
        time.sleep(1)
    return (cpu(daemon.child.pid) - used) / (time.monotonic() - started)


def _interval(browser):
    starts = [each["startTime"] for each in browser.requests() if "/v1/overview" in each["name"]]
    return median(later - earlier for earlier, later in pairwise(starts)) / 1000
