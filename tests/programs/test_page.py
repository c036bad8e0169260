"""The status page, in headless Chromium."""

import re
import signal
from contextlib import closing

import pytest
from selenium.webdriver.common.keys import Keys

from tests.programs.balancers import Envoy
from tests.programs.browser import Browser, card, eventually
from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.proxy import Proxy
from tests.support.system import ROOT, cli

MARKUP = "<img src=x onerror=\"document.title='owned'\">"
ATTENTION = card("Needs attention")
SAYS_FRESH = re.compile(r"(?<!became )fresh|connected|All clear|up to date")

pytestmark = pytest.mark.xdist_group("page")  # they share one browser


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        browser.reset()
        yield browser


@pytest.fixture
def page(browser):
    yield browser
    errors = browser.errors()
    browser.reset()
    assert errors == []


def instances(count, service="web", version="1.0.0", first=0):
    numbers = range(first, first + count)
    return {f"svc/{service}/{n:05}": session(f"127.0.0.1:{10000 + n}", version) for n in numbers}


def services(count):
    return {f"svc/s{n:03}/1": session(f"127.0.0.1:{10000 + n}") for n in range(count)}


def test_the_overview_puts_what_is_wrong_first(etcd, serve, page):
    etcd.load(instances(2, "api") | instances(2))
    daemon = serve(PATTERN)
    page.open(daemon.url)
    page.shows("main", "All clear", "2 services")
    etcd.transact(dict.fromkeys(instances(2)))
    daemon.reload("nonsense")
    page.shows(f"main > {ATTENTION}:first-of-type", "1 of 2 in trouble", "reload was refused")
    assert [row.split()[0] for row in page.rows("Services")] == ["web", "api"]
    page.shows(card("Events"), "web left 127.0.0.1:10001")
    assert all(each["name"].startswith(daemon.url) for each in page.requests())

    light = page.each("body", "getComputedStyle(node).backgroundColor")
    page.use_scheme("dark")
    assert page.each("body", "getComputedStyle(node).backgroundColor") != light


def test_nothing_says_fresh_once_the_daemon_has_stopped(etcd, serve, page):
    etcd.load(instances(1))
    daemon = serve()
    page.open(daemon.url)
    page.shows(card("Services"), "web fresh")
    daemon.stop()
    page.shows("header", "The daemon does not answer")
    assert not SAYS_FRESH.search(page.text())
    page.click("web")
    page.shows("main", "Not loaded")
    assert not SAYS_FRESH.search(page.text())
    page.click("All services")
    page.shows(card("Services"), "web unconfirmed")
    daemon.start()
    page.shows(card("Services"), "web fresh")
    assert page.text(".banner") == ""


def test_the_data_goes_on_ageing_while_the_daemon_is_frozen(etcd, serve, page):
    etcd.load(instances(1))
    daemon = serve()
    page.open(f"{daemon.url}/#web")
    page.shows(".title", "fresh")
    daemon.child.send(signal.SIGSTOP)
    before = page.shows("header", "The daemon does not answer")
    assert int(re.search(r"data (\d+) s old", before)[1]) >= 3
    assert not SAYS_FRESH.search(page.text())
    eventually(lambda: page.text("header") != before)
    daemon.child.send(signal.SIGCONT)
    page.shows(".title", "fresh")


def test_no_time_passes_within_one_drawing(serve, page):
    page.open(f"{serve().url}/healthz")
    time_between_two_readings = """
        const live = await import("/page/live.js");
        const { feed } = live.follow({ feed: live.get("/status") });
        while (!feed.askedAt) await new Promise((resolve) => setTimeout(resolve));
        const first = feed.age;
        for (const end = performance.now() + 5; performance.now() < end; );
        return feed.age - first;
    """
    assert page.run(time_between_two_readings) == 0


def test_staleness_is_in_view_at_the_end_of_a_long_list(etcd, serve, page):
    etcd.load(instances(60))
    page.open(f"{serve().url}/#web")
    page.shows(card("Records"), "1\N{EN DASH}50 of 60")
    page.run("scrollTo(0, document.body.scrollHeight)")
    etcd.kill()
    page.shows(".banner", "stale")
    assert page.in_view(".banner") and not page.in_view(".title")


def test_typing_in_the_filter_keeps_the_focus_and_narrows_records_and_events(etcd, serve, page):
    daemon = serve()
    etcd.load(instances(60))
    page.open(f"{daemon.url}/#web?page=2")
    page.shows(card("Records"), "51\N{EN DASH}60 of 60")
    page.click("Records")
    page.press(Keys.TAB, "127.0.0.1:1000")
    eventually(lambda: len(page.rows("Records")) == 10 and "10009" in page.text(card("Records")))
    page.press("7")
    eventually(lambda: len(page.rows("Records")) == len(page.rows("Events")) == 1)
    page.shows(card("Events"), "joined 127.0.0.1:10007")


def test_one_of_300_services_is_a_few_keys_away(etcd, serve, page):
    etcd.load(services(300))
    daemon = serve(PATTERN + '[drain]\nwindow = "10m"\n')
    daemon.get("/v1/traefik")
    page.open(daemon.url)
    page.shows(card("Services"), "50 of 300")
    page.shows(card("Consumers"), "s004 and 295 more")

    page.run("scrollTo(0, document.body.scrollHeight)")
    page.click("s049", card("Services"))
    page.shows(card("Records"), "127.0.0.1:10049")
    assert page.in_view("h1") and page.text("h1") == "s049"

    page.open(daemon.url)
    page.press(Keys.TAB, Keys.TAB, "s299")
    eventually(lambda: [row.split()[0] for row in page.rows("Records")] == ["s299"])
    page.press(Keys.TAB, Keys.TAB, Keys.ENTER)
    page.shows(".title", "s299 fresh")


def test_the_focus_follows_a_row_that_moves(etcd, serve, page):
    etcd.load(services(3))
    page.open(serve(PATTERN).url)
    page.shows(card("Services"), "s002")
    page.each(f'{card("Services")} a[href="#s002"]', "node.focus()")
    etcd.delete("svc/s002/1")
    eventually(lambda: page.rows("Services")[0].startswith("s002"))
    assert page.focused() == "s002"


def test_a_shared_url_gives_the_same_view(etcd, serve, page):
    etcd.load(instances(3))
    daemon = serve()
    page.open(daemon.url)
    page.press("/", "127.0.0.1:10001")
    page.shows("h1", "Search for 127.0.0.1:10001")
    page.open(page.driver.current_url)
    page.shows(card("Records"), "svc/web/00001")
    assert page.each("header input", "node.value") == ["127.0.0.1:10001"]

    page.click("127.0.0.1:10001", card("Records"))
    page.click("1 hour", card("Timeline"))
    page.open(page.driver.current_url)
    page.shows(card("Records"), "svc/web/00001")
    assert (len(page.rows("Records")), page.text("[aria-current]")) == (1, "1 hour")

    for fragment in ("nosuch", "..", "a/b", "%zz?page=x&span=y"):
        page.run("location.hash = arguments[0]", fragment)
        page.shows("main", f"/ {fragment.partition('?')[0]} No such service")
        assert page.rows("Records") == []


def test_it_says_who_holds_up_a_drain_and_for_how_long(etcd, serve, page, tmp_path):
    etcd.load(instances(2))
    broken = tmp_path / "broken"
    command = f'["sh", "-c", "if [ -e {broken} ]; then echo no room; exit 1; fi"]'
    daemon = serve(WEB + f'[hooks.nginx]\nservice = "web"\ncommand = {command}\n')
    page.open(daemon.url)
    page.shows(card("Consumers"), "nginx hook up to date")
    broken.touch()
    etcd.put("svc/web/00000", session("127.0.0.1:10000", Stopping=True))
    page.shows(card("Drains held up"), "web 127.0.0.1:10000 waiting", "nginx")
    page.shows(ATTENTION, "nginx is failing", "no room")

    def lag():
        return int(re.search(r"(\d+) s behind", page.shows(card("Consumers"), " s behind"))[1])

    before = eventually(lambda: (seconds := lag()) >= 2 and seconds)
    daemon.synced(etcd.put("svc/web/other", session("127.0.0.1:10002")))
    page.click("web")
    page.shows(card("Drains"), "127.0.0.1:10000 waiting", "nginx")
    page.shows(card("Consumers"), "holds up 127.0.0.1:10000", "no room")
    assert lag() >= before


def test_search_finds_an_address_wherever_it_is(etcd, serve, page):
    etcd.put("svc/web/torn", '{"Address": "127.0.0.2:8001", ')
    etcd.put("svc/web-admin/1", session("127.0.0.3:8001"))
    etcd.put("svc/api/1", session("127.0.0.4:8001"))
    etcd.put("svc/api/2", session("127.0.0.5:8001"))
    daemon = serve(WEB + WEB.replace("web", "api"))
    daemon.synced(etcd.delete("svc/api/2"))
    keys = daemon.explain()
    page.open(f"{daemon.url}/#web")
    for address, title, expected in [
        ("127.0.0.2:8001", "Records", ["svc/web/torn", keys["svc/web/torn"]["reason"]]),
        ("127.0.0.3:8001", "Records", ["svc/web-admin/1", keys["svc/web-admin/1"]["reason"]]),
        ("127.0.0.4:8001", "Records", ["api 127.0.0.4:8001 ready"]),
        ("127.0.0.5:8001", "Events", ["api left 127.0.0.5:8001"]),
    ]:
        page.each("header input", "node.select()")
        page.press(address, Keys.ENTER)
        page.shows(card(title), *expected)


def test_a_rotated_token_brings_a_request_to_sign_in(etcd, serve, page, tmp_path):
    etcd.load(instances(1))
    (token := tmp_path / "token").write_text("first")
    daemon = serve(WEB + f'[listen]\ntoken_file = "{token}"')
    page.open(f"http://anyone:first@{daemon.http}/")
    page.press("/", "web", Keys.ENTER)
    page.click("web", card("Services"))
    page.shows(".title", "web fresh")
    token.write_text("second")
    assert "does not answer" not in page.shows("header", "Sign in again")
    assert not SAYS_FRESH.search(page.text())
    page.click("Sign in")
    eventually(lambda: not page.text("header"))  # the browser's own password prompt is up
    page.open(f"http://anyone:second@{daemon.http}/#web")
    page.shows(".title", "web fresh")


def test_a_slow_link_carries_only_the_rows_on_screen(etcd, serve, page, stack):
    etcd.load(instances(10_000))
    link = stack.enter_context(closing(Proxy(serve().http)))
    link.delay(0.25)
    link.narrow(2_000_000)
    page.open(f"http://{link.address}/#web")
    page.shows(card("Records"), "50 of 10,000")
    page.click("Next")
    page.shows(card("Records"), "51\N{EN DASH}100 of 10,000", "svc/web/00099")
    assert (len(page.rows("Records")), page.focused()) == (50, "Next")
    requests = [each for each in page.requests() if "/v1/" in each["name"]]
    assert max(each["encodedBodySize"] for each in requests) < 30_000

    # With no reply at all, every request of the next view must still go out.
    page.run("window.asked = new Set(); fetch = url => new Promise(() => asked.add(url.pathname))")
    page.run("location.hash = 'other'")
    eventually(lambda: page.run("return [...asked].filter(p => p.includes('/other/')).length") == 4)


def test_a_narrow_window_shows_reasons_and_a_small_canary(etcd, serve, page):
    etcd.load(instances(3) | instances(1, version="2.0.0-rc.1", first=3))
    etcd.put("svc/web/" + "long" * 40, session("127.0.0.1:8001", "0.9.0"))
    daemon = serve(WEB + 'min_version = "1.0.0"\ncanary = {version = ">1.0.0", percent = 1}\n')
    page.resize(390, 800)
    for fragment, expected in {
        "": ["2.0.0-rc.1"],
        "web": ["2.0.0-rc.1 1 1%", "1.0.0 3 99%", "is to get 1%", "below the minimum"],
        "?search=long": ["below the minimum"],
    }.items():
        page.open(f"{daemon.url}/#{fragment}")
        page.shows("main", *expected)
        assert max(page.each("bdi, input, a, .badge", "node.getBoundingClientRect().right")) <= 390
        assert page.run("return document.documentElement.scrollWidth") <= 390


def test_nothing_is_cut_without_saying_so(etcd, serve, page):
    etcd.load(instances(5, version="0.9.0"))
    daemon = serve(WEB + 'min_version = "1.0.0"\n')
    page.open(daemon.url)
    twelve = {f"svc/web/x{n}": session(f"127.0.0.1:{8000 + n}", f"1.{n}.0") for n in range(12)}
    etcd.transact(twelve)
    page.shows(card("Events"), *(f"joined 127.0.0.1:{8000 + n}" for n in range(12)))
    page.shows(card("Services"), "and 9 more")
    page.click("web")
    page.shows("figcaption", "6 more versions")
    etcd.transact(dict.fromkeys(instances(5) | twelve))
    page.shows(card("Events"), *(f"left 127.0.0.1:{8000 + n}" for n in range(12)))
    rest = re.search(r"and (\d+) more before these", page.text(card("Events")))
    total = len(page.rows("Events")) + int(rest[1])
    page.click("Show more", card("Events"))
    eventually(lambda: len(page.rows("Events")) >= total)


def test_a_reason_follows_a_reload(etcd, serve, page):
    etcd.load(instances(1))
    daemon = serve(WEB + 'min_version = "2.0.0"\n')
    page.open(f"{daemon.url}/#web")
    page.shows(card("Records"), "below the minimum 2.0.0")
    daemon.reload(WEB + 'min_version = "3.0.0"\n')
    page.shows(card("Records"), "below the minimum 3.0.0")


def test_record_text_is_only_text_and_cannot_turn_its_neighbours_around(etcd, serve, page):
    labels = {"a": "\u2069\u202eone", "b": "\u05d0\u05d1", "c": "\u05d2\u05d3", MARKUP: MARKUP}
    etcd.put(f"svc/search/{MARKUP}", session("127.0.0.1:8001", MARKUP, ServerLabels=labels))
    page.open(f"{serve(PATTERN).url}/#search")
    assert page.shows(card("Records"), "a=<U+2069><U+202E>one").count(MARKUP) == 4
    page.shows(card("Shares"), MARKUP)
    assert "\u05d0\u05d1" in page.each("bdi", "node.textContent")
    assert (page.driver.title, page.each("img", "node.src")) == ("search · discoverd", [])
    # The browser would scroll to an element whose id is the service's name.
    assert all(":" in name for name in page.each("[id]", "node.id"))
    assert page.run("return scrollY") == 0


def test_the_timeline_tells_empty_stale_and_unknown_apart(etcd, serve, page):
    etcd.load(instances(2))
    daemon = serve()
    page.open(f"{daemon.url}/#web")

    def drawn(selector):
        eventually(lambda: page.each(f".plot {selector}", "true"))
        return page.each(f".plot {selector}", "getComputedStyle(node).fill")[0]

    fills = {drawn(".series-0")}
    etcd.transact(dict.fromkeys(instances(2)))
    fills.add(drawn(".empty .fill"))
    etcd.load(instances(3, version="2.0.0"))
    fills.add(drawn(".series-1"))
    etcd.kill()
    fills.add(drawn(".stale .fill"))
    daemon.stop()
    etcd.start()
    daemon.start()
    fills.add(drawn(".unknown .fill"))
    assert len(fills) == 5
    page.shows("figcaption", "1.0.0 2.0.0")
    marks, events = page.run(
        "return ['.mark', arguments[0]].map(s => document.querySelectorAll(s).length)",
        f"{card('Events')} tbody tr",
    )
    assert marks == events > 0


def test_it_shows_the_fleet_and_its_rules(etcd, serve, page):
    etcd.load(instances(2))
    daemon = serve(WEB + '[fleet]\nprefix = "discoverd/"\nname = "sidecar-a"\n')
    page.open(daemon.url)
    page.shows(card("Fleet"), "sidecar-a this one running")
    rule = "disable", "web", "127.0.0.1:10000", "--reason", "bad disk", "--no-wait"
    assert cli("fleet", *rule, "--fleet", "discoverd/", "--etcd", etcd.address).returncode == 0
    page.shows(card("Rules in force"), "127.0.0.1:10000", "bad disk")
    page.click("web")
    page.shows(card("Records"), "127.0.0.1:10000 draining")
    page.shows(card("Rules in force"), "bad disk")


class EnvoyWithoutEds(Envoy):
    def spawn(self, *argv):
        super().spawn(*argv, "--disable-extensions", "envoy.clusters/envoy.cluster.eds")


def test_it_shows_why_envoy_refused_an_update(etcd, page, tmp_path, stack):
    etcd.load(instances(1))
    envoy = EnvoyWithoutEds(tmp_path, etcd, stack)
    envoy.daemon.start()
    envoy.launch()
    page.open(envoy.daemon.url)
    page.shows(ATTENTION, "envoy refused CDS", "envoy.cluster.eds")
    assert "up to date" not in page.shows(card("Consumers"), "refused CDS", "envoy.cluster.eds")


def test_a_hidden_tab_asks_for_nothing_and_does_not_come_back_fresh(etcd, serve, page):
    page.open(serve().url)
    page.shows(card("Services"), "fresh")
    requests, first_frame = page.driver.execute_async_script("""
        const done = arguments[0], fetch = window.fetch, now = Date.now;
        let hidden = true, requests = 0;
        Object.defineProperty(document, "hidden", {get: () => hidden});
        window.fetch = () => new Promise(() => requests++);
        // Timers run in order, so the page's own has come round before this one.
        setTimeout(() => {
            const whileHidden = requests;
            hidden = false;
            Date.now = () => now() + 3_600_000;
            document.dispatchEvent(new Event("visibilitychange"));
            requestAnimationFrame(() => done([whileHidden, document.body.innerText]));
        }, 1500);
    """)
    assert requests == 0
    assert "data 60 min old" in first_frame and not SAYS_FRESH.search(first_frame)


def test_every_module_is_preloaded():
    folder = ROOT / "discoverd/outputs/http/static"
    named = re.findall(r'"page/(.*?)"', (folder / "index.html").read_text())
    assert sorted(named) == sorted(path.name for path in (folder / "page").iterdir())
