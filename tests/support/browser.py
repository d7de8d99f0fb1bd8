"""The system's Chromium, which can reach nothing but loopback, and the explorer in it."""

import contextlib
import shutil
from urllib.parse import parse_qsl, urlencode

from playwright.sync_api import Error, expect, sync_playwright

FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"]
HOSTILE = """<img src=x onerror=alert(1)><a href="/x">a</a>'$(id)"""
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
TIMEOUT_MS = 120_000
# Playwright's own waits look only twice a second, so most would outlast the work by a quarter of one.
UNTIL_NOT_BUSY = """timeoutMs => new Promise(resolve => {
    const deadline = Date.now() + timeoutMs;
    const isDone = () => document.querySelector('main[aria-busy="false"]') || Date.now() > deadline;
    const look = () => (isDone() ? resolve() : setTimeout(look, 10));
    look();
})"""
expect.set_options(timeout=TIMEOUT_MS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "the explorer's tests need Chromium; `make test` installs it"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


class Explorer:
    """One page for many tests, as Plotly is slow to load."""

    def __init__(self, browser, address):
        self.address, self._faults, self._held = address, [], []
        self.page = page = browser.new_page(viewport=DESKTOP, permissions=["clipboard-read"])
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: self._faults.append(error))
        page.on("dialog", lambda dialog: self._faults.append(dialog))
        page.on("console", lambda said: "Content Security Policy" in said.text and self._faults.append(said))
        local = ("http://127.0.0.1:", "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(local) or self._faults.append(sent.url))

    def reset(self):
        """Returns the faults since the last reset."""
        self.resume()
        self.page.set_viewport_size(DESKTOP)
        self.page.emulate_media(color_scheme="light")
        faults, self._faults = self._faults, []
        return faults

    def visit(self, tab="", address=None, wait=True, **state):
        link = f"{address or self.address}/#{tab}?{urlencode(state)}"
        self.page.evaluate("document.querySelector('main')?.setAttribute('aria-busy', 'true')")
        if link == self.page.url:
            self.page.evaluate("dispatchEvent(new HashChangeEvent('hashchange', {newURL: location.href}))")
        else:
            self.page.goto(link)
        if wait:
            self.wait()

    def tab(self, title):
        self.page.locator("nav").get_by_text(title, exact=True).click()
        expect(self.page.locator("nav [aria-current]")).to_have_text(title)
        self.wait()

    def wait(self):
        """Until the answer has come, though slower parts of it may not have."""
        self.page.evaluate(UNTIL_NOT_BUSY, TIMEOUT_MS)
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def control(self, name):
        return self.page.locator(f'form [name="{name}"]')

    def choose(self, name, value):
        self.control(name).select_option(value)
        self.submit()
        self.wait()

    def upload(self, name, paths):
        self.control(name).set_input_files(paths)
        self.submit()

    def submit(self):
        """Cuts short the pause after an edit, as Enter does."""
        self.page.evaluate("document.querySelector('form').requestSubmit()")

    def enter(self, name, text):
        self.control(name).fill(text)
        self.page.keyboard.press("Enter")
        self.wait()

    def paste(self, name, text):
        """`fill` types a long text in slowly."""
        edit = "(box, text) => { box.value = text; box.dispatchEvent(new Event('input', {bubbles: true})) }"
        self.control(name).evaluate(edit, text)

    def copy(self, within="#request"):
        self.page.locator(within).get_by_role("button", name="Cop").first.click()
        return self.page.evaluate("navigator.clipboard.readText()")

    @property
    def answer(self):
        return self.page.locator("#answer")

    @property
    def link(self):
        return dict(parse_qsl(self.page.url.partition("?")[2], keep_blank_values=True))

    def delay(self, pattern="**/*"):
        """From now on the server answers such requests only at `release`."""
        self.page.route(pattern, lambda route: self._held.append(route))

    def wait_for_request(self):
        for _ in range(TIMEOUT_MS // 20):
            if self._held:
                return
            self.page.wait_for_timeout(20)
        raise AssertionError("no request was sent")

    def release(self):
        held, self._held = self._held, []
        for route in held:
            with contextlib.suppress(Error):  # the page has given it up
                route.continue_()

    def resume(self):
        self.release()
        self.page.unroute_all(behavior="ignoreErrors")
