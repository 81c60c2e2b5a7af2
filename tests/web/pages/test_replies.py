"""What the pages say, read without a browser."""

import html
import re
from pathlib import Path

import pytest

from headway.web.pages.formatting import operation_link, run_link
from tests import live
from tests.story import Story, time_at
from tests.web.pages.stories import send_stories


def text_of(server, path, status=200, headers=None):
    reply = server.http.get(path, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert "default-src 'none'; script-src 'self'" in reply.headers["content-security-policy"]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text)).split())


@pytest.mark.parametrize("path", ["/runs/nobody", "/operations/nothing", "/incidents/999999"])
def test_what_is_not_there_gets_a_page_that_says_so(site, path):
    assert "There is no" in text_of(site, path, 404)


@pytest.mark.parametrize("path", ["/?page=0", "/?only=all", "/?state=%00", "/incidents/" + "9" * 30])
def test_a_bad_address_is_refused(site, path):
    assert site.http.get(path).status_code in (400, 404)


@pytest.mark.parametrize("name", ["..%2Frows.py", "%2E%2E/rows.py", "vendor", "absent.js", "%00", "x" * 300])
def test_only_the_static_files_are_served(site, name):
    assert site.http.get(f"/static/{name}").status_code == 404


def test_static_files_have_their_type_and_are_not_reused_after_an_upgrade(site):
    headers = site.http.get("/static/base.css").headers
    assert headers["content-type"].startswith("text/css")
    assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-cache", "nosniff")


@pytest.mark.parametrize("name", ["..", "a/b c", "100%25", "nul\0", "日本語"])
def test_any_name_has_a_link(site, name):
    send_stories(site, Story(name).start(name, agent="linked"))
    assert "linked Working for" in text_of(site, run_link(name, name))
    assert "linked started" in text_of(site, operation_link(name))


def test_a_run_id_that_two_operations_use_offers_both(site):
    send_stories(site, Story("twin-1").start("twin", agent="first"), Story("twin-2").start("twin", agent="second"))
    assert re.search("Several operations.*second.*first", text_of(site, "/runs/twin"))


def test_gaps_and_clock_inversions_are_shown_with_what_is_missing(site):
    story = Story("skew").start("skewed", source_seq=1, event_at=time_at("5m"))
    send_stories(site, story.calls("a", "b", source_seq=3, event_at=time_at("3m")))
    assert "Gap: events before it are missing Its clock reads 2m before its cause's" in text_of(
        site, "/operations/skew"
    )
    assert "Missing evidence events from a source's sequence" in text_of(site, "/runs/skewed")


def test_schedules_list_declared_tasks_and_jobs_that_only_runs_name(site):
    send_stories(site, *(Story(f"cron-{n}").at(n).start("run", job="digest").fails() for n in range(2)), now="1m")
    text = text_of(site, "/schedules")
    assert re.search(r"No run yet nightly 0 2 1 1 \* UTC · grace 5m next Jan 1, 02:00 \(in \d", text)
    assert "Failed digest no schedule in headway.toml" in text
    assert site.http.get("/schedules").text.count('class="failed"') >= 2


def test_sources_show_a_failing_channel_and_no_absolute_path_to_other_accounts(tmp_path, monkeypatch):
    config = tmp_path / "headway.toml"
    config.write_text('[[notify]]\nname = "pager"\nurl = "${UNSET_PAGER_URL}"\n[[task]]\nname = "own"\n')
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "some where" / "codex"))
    viewer = live.bearer(live.make_token(tmp_path / "data", "colleague", "viewer")) | {"X-Forwarded-For": "192.0.2.1"}
    with live.Server(tmp_path / "data", "--config", config) as server:
        send_stories(server, Story().start("run", trace_id="abc123").fails())
        live.until(lambda: "alerts to pager are failing" in text_of(server, "/sources"))
        assert str(tmp_path) not in server.http.get("/api/v1/sources", headers=viewer).text
        text = text_of(server, "/sources", headers=viewer)
        assert "headway doctor gives the command" in text
        assert "1 task: own." in text
        assert "~/.claude/projects does not exist" in text
        assert not any(str(folder) in text for folder in (tmp_path, Path.home()))
        assert "Trace abc123" in text_of(server, "/runs/run")
        assert "Demo" not in text
