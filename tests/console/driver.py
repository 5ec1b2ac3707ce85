"""The console as a person uses it: by the labels on show."""

from urllib.parse import quote

from playwright.sync_api import expect

from tests.support import wait_until

FAILED = "Failed to load resource"


class Console:
    def __init__(self, page):
        self.page = page
        self.errors = []  # Violations of the security policy and failed requests are among them.
        self.dialog = page.get_by_role("dialog")
        self.main = page.get_by_role("main")
        self.notice = page.get_by_role("status")
        self.menu = page.get_by_role("navigation", name="Pages")
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", lambda line: line.type in ("error", "warning") and self.errors.append(line.text))
        if page.context.browser.browser_type.name == "firefox":  # Which does not log them by itself.
            page.on("response", lambda got: got.status >= 400 and self.errors.append(f"{FAILED}: {got.status}"))

    def visit(self, *segments, query=""):
        self.page.goto("./#/" + "/".join(quote(segment, safe="") for segment in segments) + query)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def figure(self, label):
        return self.page.locator(".figures > div", has=self.page.get_by_text(label, exact=True)).locator("dd")

    def cells(self, title, within=None):
        return (within or self.main).locator(f"td[data-title='{title}']")

    def follow(self, label):
        self.main.get_by_role("link", name=label, exact=True).click()

    def poll(self):
        """As when the tab comes to the front, which saves waiting for the next poll."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def press(self, label, within=None):
        (within or self.main).get_by_role("button", name=label, exact=True).click()

    def fill(self, fields):
        """True ticks a box. None unfolds the part with that title."""
        for label, value in fields.items():
            if value is None:
                self.dialog.locator("summary", has_text=label).click()
            elif value is True:
                self.dialog.locator("label.choice").filter(has_text=label).first.click()
            elif (field := self.dialog.get_by_label(label, exact=True)).evaluate("field => field.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)

    def complete(self, opener, action, fields=None, within=None):
        """Goes through a dialog."""
        self.press(opener, within)
        self.fill(fields or {})
        self.press(action, self.dialog)
        expect(self.dialog).to_have_count(0)

    def expect_heading(self, text):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(text)

    def expect_refusals(self, status):
        """The browser logs every failed request."""

        def refusals():
            self.page.evaluate("0")  # Lets the events in.
            return [error for error in self.errors if status in error]

        for error in wait_until(refusals):
            self.errors.remove(error)
