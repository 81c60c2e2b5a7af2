"""Steps that the browser tests share."""

from playwright.sync_api import expect

PATIENCE_MS = 15_000

expect.set_options(timeout=PATIENCE_MS)


def visit(page, server, path):
    page.goto(server.url + path)
    expect(page.locator("#pulse")).to_have_text("Live")


def names(page, section):
    return page.locator(f"#{section} .row > div .name")


def row(page, text):
    return page.locator(".row", has_text=text)
