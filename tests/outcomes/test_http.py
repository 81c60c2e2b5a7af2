import gzip
from threading import Event

import pytest

from headway.config.checks import HttpCheck, SitemapCheck
from headway.outcomes.checks import run
from headway.outcomes.checks.run import attempt, run_check
from headway.outcomes.context import CheckContext
from tests.outcomes.world import web_server

SITE = CheckContext(folder=None, began_at=0)
STATUS = '{"state": "live", "ok": true, "items": [{"id": 1}]}'


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.mark.parametrize(
    ("page", "demands", "result"),
    [
        ((200, "hello"), {}, "passed"),
        ((404, "hello"), {"contains": ("hello",)}, "failed"),
        ((500, ""), {}, "failed"),
        ((410, ""), {"status": (404, 410)}, "passed"),
        ((401, ""), {}, "inconclusive"),
        ((429, ""), {}, "inconclusive"),
        ((200, "på gång"), {"contains": ("gång",)}, "passed"),
        ((200, "hello"), {"contains": ("bye",)}, "failed"),
        ((200, STATUS), {"json": {"state": "live", "items.0.id": 1}}, "passed"),
        ((200, STATUS), {"json": {"items": {"0": {"id": 1}}}}, "passed"),
        ((200, STATUS), {"json": {"state": "draft"}}, "failed"),
        ((200, STATUS), {"json": {"items.1.id": 1}}, "failed"),
        ((200, STATUS), {"json": {"ok": 1}}, "failed"),
        ((200, "<html>"), {"json": {"ok": True}}, "failed"),
        ((301, "", "/page/"), {}, "passed"),
        ((302, "", "/login"), {}, "inconclusive"),
        ((302, "", "/login"), {"contains": ("Welcome",)}, "failed"),
        ((302, "", "/login"), {"status": (302,)}, "passed"),
        ((302, "", "/page"), {}, "inconclusive"),
        ((302, "", "/page?login=required"), {}, "inconclusive"),
    ],
)
def test_answer(web, page, demands, result):
    web.pages = {"/page": page, "/page/": (200, "Welcome"), "/login": (200, "Sign in")}
    assert attempt(HttpCheck(url=f"{web.url}/page", **demands), SITE).result == result


def test_secret_header_comes_from_the_environment_and_goes_to_no_other_server(web, monkeypatch):
    check = HttpCheck(url=f"{web.url}/page", headers={"Authorization": "Bearer ${SITE_TOKEN}"}, contains=("x",))
    assert attempt(check, SITE).detail == "the environment variable SITE_TOKEN is not set"
    monkeypatch.setenv("SITE_TOKEN", "s3cret")
    with web_server() as other:
        web.pages["/page"] = (302, "", f"{other.url}/page")
        assert attempt(check, SITE).detail == "it redirects to another server"
    assert ([headers["Authorization"] for _, headers in web.requests], other.requests) == (["Bearer s3cret"], [])


def test_server_that_is_down_or_silent_is_inconclusive(web):
    over = Event()
    web.pages["/"] = lambda: over.wait() and (200, "")
    assert attempt(HttpCheck(url=web.url, timeout=0.1), SITE).detail == "it ran past its time limit of 0.1s"
    over.set()
    with web_server() as gone:
        pass
    assert attempt(HttpCheck(url=gone.url), SITE).detail == "no connection could be made to the server"


def test_retries_while_the_result_propagates(web, monkeypatch):
    monkeypatch.setattr(run, "FIRST_PAUSE_S", 0.001)
    web.pages["/"] = lambda: (200 if len(web.requests) >= 3 else 404, "")
    assert run_check(HttpCheck(url=web.url), SITE).result == "failed"
    assert run_check(HttpCheck(url=web.url, retry_for=60), SITE).result == "passed"
    assert run_check(HttpCheck(url=f"{web.url}/never", retry_for=0.05), SITE).result == "failed"


def sitemap(root, entry, *urls):
    entries = "".join(f"<{entry}><loc>\n{url}\n</loc></{entry}>" for url in urls)
    return f'<?xml version="1.0"?><{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


@pytest.mark.parametrize(
    ("page", "result"), [("https://example.com/blog/café", "passed"), ("https://example.com/blog", "failed")]
)
def test_sitemap_behind_an_index(web, page, result):
    posts = sitemap("urlset", "url", "https://example.com/blog/caf%C3%A9/")
    web.pages["/index.xml"] = (200, sitemap("sitemapindex", "sitemap", f"{web.url}/index.xml", f"{web.url}/a.gz"))
    web.pages["/a.gz"] = (200, gzip.compress(posts.encode()))
    assert attempt(SitemapCheck(url=f"{web.url}/index.xml", lists=page), SITE).result == result


def test_sitemap_that_cannot_be_read_accuses_nobody(web):
    check = SitemapCheck(url=f"{web.url}/index.xml", lists="https://example.com/")
    assert attempt(check, SITE).result == "inconclusive"
    with web_server() as other:
        web.pages["/index.xml"] = (200, sitemap("sitemapindex", "sitemap", f"{other.url}/a.xml"))
        assert attempt(check, SITE).detail == "the index lists a sitemap on another server"
    assert other.requests == []
