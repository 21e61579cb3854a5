"""Headless Chromium. With FULMEN_SCREENSHOTS set to a folder, the tests leave pictures of the pages there."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import DEADLINE
from playwright.sync_api import expect, sync_playwright

# Runs a script, or loads an image, wherever text is taken for markup.
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"

expect.set_options(timeout=DEADLINE * 1000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium, which scripts/test installs."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-software-rasterizer"]
        )


@contextmanager
def tab(browser, url):
    """A page at `url`, which must raise no error, break no rule of its policy, and ask no other server."""
    with browser.new_context(viewport={"width": 1360, "height": 800}, reduced_motion="reduce") as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(DEADLINE * 1000)

        def note(message):
            # The browser logs each refusal of the API too.
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                faults.append(message.text)

        page.on("console", note)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        try:
            yield page
        finally:
            assert not faults


def screenshot(page, name):
    if folder := os.environ.get("FULMEN_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True, animations="disabled")


def shows_as_text(page, text=MARKUP):
    expect(page.locator("main")).to_contain_text(text)
    assert page.locator("main script, main img[src=x]").count() == 0


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def row(page, text):
    """The cells of the table's row that has `text`, by their columns' titles."""
    found = page.get_by_role("row").filter(has_text=text)
    expect(found).to_have_count(1)
    titles = found.locator("xpath=ancestor::table").locator("th").all_inner_texts()
    return dict(zip(titles, found.get_by_role("cell").all_inner_texts(), strict=True))


def go(page, name):
    page.get_by_role("link", name=name, exact=True).last.click()


def confirm(page, label):
    page.get_by_role("button", name=label, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()


def sign_in(page, token):
    page.get_by_label("Access token").fill(token)
    page.get_by_role("button", name="Sign in").click()
