"""Which rows the fleet has, on both databases."""

import pytest

from headway.cli.fleet import print_fleet
from headway.cli.output import console
from headway.model.records import Report, Terminal
from headway.model.time import as_datetime
from headway.storage import fleet, related, verdicts
from headway.storage.search import FleetFilter
from headway.web.pages import rows
from tests.finished import RANKED, finished, lunch_break
from tests.server.harness import SteppedServer
from tests.story import Story
from tests.web.pages.stories import deadlock


class Fleet(SteppedServer):
    def know(self, *stories, at="1m"):
        self.wait_until(at)
        self.store([event for story in stories for event in story.events()])
        self.work()

    def groups(self, only=None, page=1, **wanted):
        return {group.section: group for group in self.query(rows.groups, only, FleetFilter(**wanted), self.now, page)}

    def leads(self, **wanted):
        return {name: runs_of(row.lead for row in g.rows) for name, g in self.groups(**wanted).items() if g.rows}


def runs_of(records):
    return [record.run for record in records]


@pytest.fixture
def stepped(database):
    return Fleet(database)


def test_a_deadlock_of_five_with_ten_queued_behind_is_one_row(stepped):
    stepped.know(deadlock("op", list("abcde"), [f"q{n}" for n in range(10)]), at="10m")
    assert stepped.leads() == {"needs_you": ["a"]}
    (row,) = stepped.groups()["needs_you"].rows
    assert (row.grouped.total, runs_of(row.grouped.runs), row.blocked.total) == (4, list("bcde"), 10)
    assert runs_of(row.to_break) == ["e", "a"]


def test_a_deadlock_across_operations_is_one_row_and_its_namesake_another(stepped):
    one = Story("one").start("a").waits_on("b", blocker_operation="two")
    two = Story("two").start("b").waits_on("a", blocker_operation="one")
    stepped.know(one, two, deadlock("three", ["a", "b"], []), at="10m")
    group = stepped.groups()["needs_you"]
    assert (group.total, [row.grouped.total for row in group.rows]) == (2, [1, 1])


def test_the_stuck_come_first_then_questions_doubts_last_and_a_failing_job_once(stepped):
    nights = [Story(f"night-{n}").at(n).start(f"night-{n}", job="backup").fails() for n in range(3)]
    nights[0].start("bystander", window_s=3600)
    asker, looper = Story("ask").at("8m").start("asker").asks(), Story("loop").at("9m").start("looper").repeats(8)
    stepped.know(Story("doubt").start("silent"), *nights, asker, looper, at="10m")
    assert stepped.leads() == {"needs_you": ["looper", "asker", "night-2", "silent"], "working": ["bystander"]}
    assert [row.grouped.total for row in stepped.groups()["needs_you"].rows] == [0, 0, 2, 0]


def test_two_troubles_in_one_operation_are_two_rows(stepped):
    stepped.know(Story().start("broken").fails().start("asker").asks().start("busy"))
    group = stepped.groups()["needs_you"]
    assert (group.total, stepped.leads()) == (2, {"needs_you": ["asker", "broken"]})
    assert [run.run for row in group.rows for run in row.nested] == ["busy"]


def test_a_conversation_is_one_row_with_its_present_subagents_inside(stepped):
    story = Story().start("earlier").claims_done().event("closed").start("old-aide", parent="earlier").claims_done()
    story.after("1s").start("prompt").waits_on("aide").start("aide", parent="prompt")
    story.start("finished-aide", parent="prompt").claims_done()
    stepped.know(story)
    assert stepped.leads() == {"working": ["prompt"]}
    (row,) = stepped.groups()["working"].rows
    assert (runs_of(row.nested), row.subagents.total) == (["aide", "finished-aide"], 2)
    assert stepped.leads(state="waiting") == {"waiting": ["prompt"]}


def test_a_finished_conversation_is_led_by_its_prompt_however_many_subagents_followed(stepped):
    story = Story().start("prompt").claims_done()
    for number in range(10):
        story.start(f"aide-{number}", parent="prompt").claims_done()
    stepped.know(story)
    assert stepped.leads() == {"finished": ["prompt"]}


def test_what_is_under_a_row_is_counted_in_full_however_little_is_listed(stepped, monkeypatch):
    monkeypatch.setattr(related, "MAX_LISTED", 2)
    story = Story().start("boss", parent="aide-4").asks().start("aide-0", parent="boss")
    for number in range(1, 5):
        story.start(f"aide-{number}", parent=f"aide-{number - 1}").claims_done().start(f"q{number}").waits_on("boss")
    stepped.know(story)
    (row,) = stepped.groups()["needs_you"].rows
    assert (row.subagents.total, row.blocked.total, row.others.total, row.lists_all) == (5, 4, 0, False)
    assert runs_of(row.subagents.runs) == ["aide-0", "aide-4"]


def test_needs_you_has_one_count_on_every_page_and_on_the_command_line(stepped, monkeypatch, capsys):
    monkeypatch.setattr(rows, "ROWS_IN_OVERVIEW", 1)
    monkeypatch.setattr(rows, "ROWS_IN_SECTION", 2)
    one = Story("one").start("a").waits_on("b", blocker_operation="two")
    two = Story("two").start("b").waits_on("a", blocker_operation="one")
    requests = [Story(f"request-{n}").at(n).start("request", agent="billing").fails() for n in range(3)]
    stepped.know(one, two, *requests, Story().at(5).start("x").fails().start("y").fails().start("z").asks(), at="10m")
    pages = [stepped.groups("needs_you", page)["needs_you"] for page in (1, 2, 3)]
    assert {page.total for page in [*pages, stepped.groups()["needs_you"]]} == {5}
    assert [row.lead.agent for page in pages for row in page.rows] == ["a", "z", "billing", "x", "y"]
    print_fleet(console(), Report(as_datetime(stepped.now), stepped.runs(), []), show_all=False)
    assert capsys.readouterr().out.startswith("Needs you (5)")


def test_it_is_your_turn_only_while_the_terminal_lives(stepped):
    stepped.know(Story("live").start("idle").claims_done(), Story("gone").start("over").claims_done())
    stepped.query(verdicts.save_terminals, {"live": Terminal("Fix Login", 1, True), "gone": Terminal("Old", 2, False)})
    assert stepped.leads() == {"your_turn": ["idle"], "finished": ["over"]}
    assert stepped.leads(words=["login"]) == {"your_turn": ["idle"]}


def test_a_forgotten_question_and_its_queue_are_set_aside(stepped):
    stepped.know(
        Story("old").start("asker").asks().start("queued").waits_on("asker"),
        Story("slow").start("patient").waits_on("customs", "external", due_in_s=7 * 86400),
    )
    stepped.wait_until("25h")
    assert stepped.leads() == {"waiting": ["patient"], "finished": ["queued"]}


def test_a_search_takes_every_word_literally(stepped):
    stepped.know(
        Story("release").start("one", agent="100%_Sure", project="shop"),
        Story("other").start("two", agent="100 percent\0", project="shop"),
    )
    for words, found in [(["%_s"], "one"), (["SHOP", "percent"], "two"), (["releas"], "one"), (["t\0"], "two")]:
        assert stepped.leads(words=words) == {"working": [found]}, words
    assert stepped.leads(words=["shop", "nowhere"]) == {}
    assert stepped.query(fleet.choices) == {"runtime": [], "project": ["shop"], "task": []}


def test_long_sections_are_capped_counted_and_paged(stepped, monkeypatch):
    monkeypatch.setattr(rows, "ROWS_IN_OVERVIEW", 2)
    monkeypatch.setattr(rows, "ROWS_IN_SECTION", 3)
    stepped.know(*(Story(f"op-{n}").start(f"run-{n}") for n in range(5)))
    pages = [stepped.groups(**asked)["working"] for asked in ({}, {"only": "working"}, {"only": "working", "page": 2})]
    assert [(page.total, len(page.rows), page.has_more) for page in pages] == [
        (5, 2, True),
        (5, 3, True),
        (5, 2, False),
    ]
    assert len({row.lead.run for page in pages[1:] for row in page.rows}) == 5


def test_a_search_covers_all_history_though_only_the_latest_are_counted(stepped, monkeypatch):
    monkeypatch.setattr(fleet, "FINISHED_COUNTED", 2)
    monkeypatch.setattr(rows, "ROWS_IN_OVERVIEW", 2)
    for number in range(4):
        stepped.know(Story(f"op-{number}").start(f"run-{number}", project=f"p{number}").claims_done())
    stepped.know(*(Story(f"open-{number}").start("busy") for number in range(3)))
    assert (stepped.leads()["finished"], stepped.groups()["finished"].is_capped) == (["run-3", "run-2"], True)
    assert stepped.leads(words=["run-0"]) == stepped.leads(project="p0") == {"finished": ["run-0"]}
    long = Story("long")
    for number in range(5):
        long.start(f"prompt-{number}").claims_done()
    stepped.know(long, Story("read-late").at(-60).start("yesterday").claims_done())
    assert stepped.leads()["finished"] == ["prompt-4", "run-3"]


def test_a_search_ignores_case_and_accents_and_finds_badges_but_not_chance_digits(stepped):
    random_id = "3f2a9cdb-77e1-4b0c-9d55-0a1b2c3d4e5f"
    stepped.know(
        Story("1").start("writer", agent="Émile", branch="Größe").asks(),
        Story("2").start("checked", checks=["t"]).claims_done().is_checked("t"),
        Story("3").start(random_id).claims_done(),
        Story("4").start("gone").event("contact_failed").start("db").fails(),
        finished("coder", "edit"),
    )
    for text, found in {
        "émile": ["writer"],
        "E\u0301MILE grösse": ["writer"],
        "Asks a person": ["writer"],
        "verified": ["checked"],
        "failed": ["db"],
        "contact_failed": ["gone"],
        "unreach": ["gone"],
        "untested": ["coder"],
        "db": ["db"],
        "3F2A9C": [random_id],
    }.items():
        assert [run for its in stepped.leads(words=text.split()).values() for run in its] == found, text
    assert stepped.leads(state="asking") == {"needs_you": ["writer"]}


def test_a_search_lists_only_runs_that_match_and_unfolds_them(stepped):
    story = Story().start("first", agent="reviewer").claims_done().start("boss", project="shop").fails()
    story.start("asker").asks().start("aide", agent="reviewer", parent="boss").start("other", parent="boss")
    stepped.know(story, *(Story(f"night-{n}").at(n + 1).start(f"night-{n}", job="backup").fails() for n in (0, 1)))
    (row,) = stepped.groups(words=["reviewer"])["working"].rows
    assert (row.lead.run, runs_of(row.nested), row.is_unfolded) == ("aide", ["first"], True)
    assert stepped.leads(words=["reviewer"]) == {"working": ["aide"]}
    failed = stepped.groups(state="failed")["needs_you"].rows
    assert [(row.lead.run, row.nested) for row in failed] == [("boss", []), ("night-0", []), ("night-1", [])]


def test_a_title_finds_its_own_run_and_not_its_namesakes(stepped):
    stepped.know(*(Story(name).start("1").claims_done().start("2").claims_done() for name in "ab"))
    found = stepped.groups(words=["cafe"], titles={("a", "1"): "Café", ("b", "2"): "CAFÉ", ("b", "1"): "Tea"})
    assert [(row.lead.key, row.nested) for row in found["finished"].rows] == [(("b", "2"), []), (("a", "1"), [])]


def test_follow_ups_are_ranked_and_then_latest_first_in_whatever_order_they_were_stored(stepped):
    for story in lunch_break():
        stepped.know(story, at="20m")
    assert stepped.leads() == {"follow_up": RANKED, "finished": ["answered", "green"]}
    assert stepped.leads(follow_up="untested") == {"follow_up": ["untested-late", "untested"]}


def test_the_latest_follow_ups_are_the_ones_that_fit_on_the_page(stepped, monkeypatch):
    monkeypatch.setattr(rows, "ROWS_IN_SECTION", 2)
    for minute in (5, 4, 3, 2, 1):
        stepped.know(finished(f"at-{minute}", "edit", at=60 * minute), at="20m")
    pages = [stepped.leads(only="follow_up", page=page)["follow_up"] for page in (1, 2, 3)]
    assert pages == [["at-5", "at-4"], ["at-3", "at-2"], ["at-1"]]


@pytest.mark.parametrize("job", [None, "nightly"])
def test_a_follow_up_that_needs_attention_has_one_row(stepped, job):
    stepped.know(finished("asking", asks=True, unattended=True, job=job))
    assert stepped.leads() == stepped.leads(follow_up="question") == {"needs_you": ["asking"]}


def test_only_a_jobs_latest_run_is_a_follow_up(stepped):
    stepped.know(finished("first", "edit", job="tidy"), finished("second", "edit", at="30s", job="tidy"))
    assert stepped.leads() == {"follow_up": ["second"], "finished": ["first"]}


def test_tasks_that_share_a_job_name_have_their_own_rows_here_and_in_the_terminal(stepped):
    tasks = ("blog", "wiki")
    failures = [Story(task).start(f"{task}-failed", job="backup", task=task).fails() for task in tasks]
    untested = [finished(f"{task}-tidy", "edit", at=at, job="tidy", task=task) for at, task in enumerate(tasks)]
    stepped.know(*failures, *untested)
    assert stepped.leads() == {"needs_you": ["blog-failed", "wiki-failed"], "follow_up": ["wiki-tidy", "blog-tidy"]}
    with (out := console()).capture() as printed:
        print_fleet(out, Report(as_datetime(stepped.now), stepped.runs(), []), show_all=False)
    assert ("Needs you (2)" in printed.get(), "To follow up (2)" in printed.get()) == (True, True)
