"""Which rows the fleet has, on both databases."""

import pytest

from headway.model.records import Terminal
from headway.storage import fleet, verdicts
from headway.storage.fleet import FleetFilter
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
    assert (row.cycle_size, sorted(runs_of(row.cycle_members)), len(row.blocked)) == (5, list("bcde"), 10)
    assert runs_of(row.to_break) == ["e", "a"]


def test_a_deadlock_across_operations_is_one_row_and_its_namesake_another(stepped):
    one = Story("one").start("a").waits_on("b", blocker_operation="two")
    two = Story("two").start("b").waits_on("a", blocker_operation="one")
    stepped.know(one, two, deadlock("three", ["a", "b"], []), at="10m")
    group = stepped.groups()["needs_you"]
    assert (group.total, [row.cycle_size for row in group.rows]) == (2, [2, 2])


def test_questions_come_first_doubts_last_and_a_failing_job_once(stepped):
    nights = [Story(f"night-{n}").at(n).start(f"night-{n}", job="backup").fails() for n in range(3)]
    nights[0].start("bystander", window_s=3600)
    stepped.know(Story("doubt").start("silent"), *nights, Story("ask").at("9m").start("asker").asks(), at="10m")
    assert stepped.leads() == {"needs_you": ["asker", "night-2", "silent"], "working": ["bystander"]}
    assert [row.repeats for row in stepped.groups()["needs_you"].rows] == [1, 3, 1]


def test_two_troubles_in_one_operation_are_two_rows(stepped):
    stepped.know(Story().start("broken").fails().start("asker").asks().start("busy"))
    group = stepped.groups()["needs_you"]
    assert (group.total, stepped.leads()) == (2, {"needs_you": ["asker", "broken"]})
    assert runs_of(group.rows[0].related) == ["busy"]


def test_a_conversation_is_one_row_with_its_present_subagents_inside(stepped):
    story = Story().start("earlier").claims_done().event("closed").start("old-aide", parent="earlier").claims_done()
    story.after("1s").start("prompt").waits_on("aide").start("aide", parent="prompt")
    story.start("finished-aide", parent="prompt").claims_done()
    stepped.know(story)
    assert stepped.leads() == {"working": ["prompt"]}
    (row,) = stepped.groups()["working"].rows
    assert (runs_of(row.related), row.unlisted) == (["aide", "finished-aide"], 2)
    assert stepped.leads(state="waiting") == {"waiting": ["prompt"]}


def test_a_finished_conversation_is_led_by_its_prompt_however_many_subagents_followed(stepped):
    story = Story().start("prompt").claims_done()
    for number in range(10):
        story.start(f"aide-{number}", parent="prompt").claims_done()
    stepped.know(story)
    assert stepped.leads() == {"finished": ["prompt"]}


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


def test_old_history_is_searched_only_on_request(stepped, monkeypatch):
    monkeypatch.setattr(fleet, "FINISHED_LOOKED_AT", 2)
    for number in range(4):
        stepped.know(Story(f"op-{number}").start(f"run-{number}").claims_done())
    stepped.know(*(Story(f"open-{number}").start("busy") for number in range(3)))
    assert stepped.leads()["finished"] == ["run-3", "run-2"]
    assert stepped.groups(words=["run-0"])["finished"].is_capped
    assert stepped.leads(words=["run-0"], only="finished") == {"finished": ["run-0"]}


def test_a_jobs_latest_runs_come_oldest_first(stepped):
    stepped.know(*(Story(f"op-{n}").at(n).start(f"night-{n}", job="backup") for n in (2, 0, 1)))
    assert stepped.query(fleet.jobs) == [("backup", None)]
    assert runs_of(stepped.query(fleet.latest_of_job, "backup", None, stepped.now, 2)) == ["night-1", "night-2"]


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
