"""Who sees a title, and that it stays text."""

import time

import httpx

from tests import live
from tests.runtimes.claude_code.transcript import Transcript
from tests.story import EPOCH

ODD = '<img src=x onerror=alert(1)> "50%_" {{ 7*7 }} & Größe'


def converse(home, session, prompt):
    chat = Transcript(home / ".claude/projects/shop", session).at(time.time() - 60 - EPOCH)
    return chat.user(prompt).opens("Write", file_path="/srv/demo/shop/cart.py").gets("Written.").says()


def titles(server):
    return {run["title"] for run in server.runs()}


def test_a_title_is_text_can_be_searched_and_fits_a_phone(page, home, tmp_path):
    converse(home, "odd", ODD)
    converse(home, "long", "x" * 100)
    with live.Server(tmp_path / "data") as server:
        live.until(lambda: len(server.runs()) == 2)
        page.set_viewport_size({"width": 360, "height": 600})
        page.goto(server.url)
        assert sorted(page.locator(".name").all_inner_texts()) == [ODD, "x" * 59 + "…"]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.goto(f"{server.url}/?q=GRÖSSE")
        assert page.locator(".name").all_inner_texts() == [ODD]
        page.locator(".name").click()
        page.wait_for_url("**/runs/*")
        assert (page.locator("h1 > bdi").inner_text(), page.locator("main img").count()) == (ODD, 0)
        page.excused = "ERR_CONNECTION_REFUSED"  # The page goes on polling the server, which now stops.


def test_a_token_neither_reads_titles_nor_finds_runs_by_them(home, tmp_path):
    converse(home, "one", "Buy the competitor")
    token = live.make_token(tmp_path / "data", "colleague", "operator")
    with live.Server(tmp_path / "data", "--require-token") as server:
        [run] = live.until(server.runs)
        assert (run["title"], run["run"] in server.http.get("/?q=competitor").text) == ("Buy the competitor", True)
        with httpx.Client(base_url=server.url, headers=live.bearer(token), trust_env=False) as colleague:
            assert "No run matches" in colleague.get("/?q=competitor").text
            for path in ("/", "/api/v1/runs", f"/runs/{run['run']}", f"/api/v1/runs/{run['run']}", "/operations/one"):
                assert "competitor" not in colleague.get(path).raise_for_status().text
            assert colleague.post(f"/api/v1/runs/{run['run']}/dismiss").json()["title"] is None
            with colleague.stream("GET", "/api/v1/changes", headers={"Last-Event-ID": "0"}) as stream:
                assert '"title":null' in next(line for line in stream.iter_lines() if run["run"] in line)


def test_a_title_follows_its_log_and_outlives_a_restart(home, tmp_path):
    chat = converse(home, "one", "it is broken")
    with live.Server(tmp_path / "data") as server:
        live.until(lambda: titles(server) == {"it is broken"})
        chat.row("ai-title", aiTitle="Fix the cart")
        live.until(lambda: titles(server) == {"Fix the cart"})
    chat.path.unlink()
    with live.Server(tmp_path / "data") as server:
        live.until(lambda: titles(server) == {"Fix the cart"})
