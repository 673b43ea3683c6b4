"""Uses the console as a person would: by the names of links, buttons and fields."""

import csv
import io
from pathlib import Path

from playwright.async_api import expect


class Console:
    def __init__(self, page, world):
        self.page = page
        self.world = world
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        self.menu = page.get_by_role("navigation", name="Pages")

    async def sign_in(self, client):
        await self.page.context.clear_cookies()
        await self.page.goto(self.world.url)
        await self.page.get_by_label("API key or admin token").fill(client.secret)
        await self.page.keyboard.press("Enter")
        await self.shows("Overview")

    async def shows(self, title):
        await expect(self.page.get_by_role("heading", level=1)).to_have_text(title)
        await expect(self.main).not_to_have_attribute("aria-busy", "true")

    async def open(self, entry, title=None):
        await self.menu.get_by_role("link", name=entry, exact=True).click()
        await self.shows(title or entry)

    async def visit(self, route, title):
        await self.page.goto(f"{self.world.url}/console#{route}")
        await self.shows(title)

    async def follow(self, name, within=None):
        await (within or self.main).get_by_role("link", name=name, exact=True).first.click()

    async def press(self, name, within=None):
        await (within or self.main).get_by_role("button", name=name, exact=True).first.click()

    async def fill(self, values, within=None):
        for label, value in values.items():
            control = (within or self.main).get_by_label(label, exact=True)
            if isinstance(value, bool):
                await control.set_checked(value)
            elif await control.evaluate("control => control.tagName") == "SELECT":
                await control.select_option(label=value)
            else:
                await control.fill(value)

    async def confirm(self, name, values=None):
        """Fills in the open dialog, sends it, and waits for it to close."""
        await self.fill(values or {}, self.dialog)
        await self.press(name, self.dialog)
        await expect(self.dialog.get_by_role("button", name=name, exact=True)).to_have_count(0)

    async def take_secret(self):
        secret = await self.dialog.get_by_role("textbox").input_value()
        await self.press("Close", self.dialog)
        return secret

    async def upload(self, name, content):
        await self.main.get_by_label("File", exact=True).set_input_files(
            {"name": name, "mimeType": "", "buffer": content}
        )
        await self.press("Upload and get a quote")

    async def downloaded(self, click):
        async with self.page.expect_download() as download:
            await click
        return Path(await (await download.value).path()).read_text()

    async def downloaded_rows(self, click):
        return list(csv.DictReader(io.StringIO(await self.downloaded(click))))

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def row(self, text, within=None):
        return (within or self.main).get_by_role("row").filter(has_text=text)

    def figure(self, label):
        """The value beside a label."""
        return self.main.locator(f"dt:text-is('{label}') + dd")

    async def shows_amount(self, label, amount):
        await expect(self.figure(label).locator("data")).to_have_attribute("value", amount)
