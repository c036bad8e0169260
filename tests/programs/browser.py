"""Headless Chromium, and the ways in which a reader uses the status page."""

import os

from selenium import webdriver

from tests.support.system import program, until

FLAGS = [
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
    *("disable-background-networking", "disable-component-update", "disable-extensions"),
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def eventually(condition):
    """Each look costs the browser some work, and a page on a busy machine refreshes seldom."""
    return until(condition, timeout=60, step=0.1)


def card(title):
    return f'section[aria-label="{title}"]'


class Browser:
    def __init__(self, folder):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        sandbox = ["no-sandbox"] if os.geteuid() == 0 else []
        for flag in (*FLAGS, *sandbox, f"user-data-dir={folder}"):
            options.add_argument(f"--{flag}")
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))
        self.run = self.driver.execute_script

    def close(self):
        self.driver.quit()

    def reset(self):
        self.driver.get("about:blank")
        self.resize(1280, 900)
        self.use_scheme("light")
        self.errors()

    def open(self, url):
        """Load it anew, even if only its fragment differs from the last."""
        if self.driver.current_url != "about:blank":
            self.driver.get("about:blank")
        self.driver.get(url)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def use_scheme(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def each(self, selector, expression):
        """The value of a JavaScript expression in `node`, for each element that matches."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.run(script, selector)

    def text(self, selector="body"):
        return " ".join(" ".join(self.each(selector, "node.innerText")).split())

    def rows(self, title):
        return [" ".join(r.split()) for r in self.each(f"{card(title)} tbody tr", "node.innerText")]

    def shows(self, selector, *parts):
        """Wait until the element's text has all of these parts, and return it."""

        def look():
            text = self.text(selector)
            assert all(part in text for part in parts), f"{parts} is not in {text!r}"
            return text

        return eventually(look)

    def click(self, label, within="body"):
        script = """
            const all = [...document.querySelectorAll(arguments[1] + " :is(a, button)")];
            const found = all.find(node => node.innerText === arguments[0]);
            found?.focus();
            found?.click();
            return Boolean(found);
        """
        eventually(lambda: self.run(script, label, within))

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def in_view(self, selector):
        top, bottom = self.each(selector, "(b => [b.top, b.bottom])(node.getBoundingClientRect())")[
            0
        ]
        return 0 <= top < bottom <= self.run("return innerHeight")

    def focused(self):
        return self.run("return document.activeElement.innerText")

    def requests(self):
        """What the page has fetched: each with its `name`, `encodedBodySize` and times."""
        return self.run("return performance.getEntriesByType('resource').map(e => e.toJSON())")

    def errors(self):
        """The console's new messages, apart from the statuses of replies."""
        return [each for each in self.driver.get_log("browser") if each["source"] != "network"]
