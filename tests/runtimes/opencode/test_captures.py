"""Every write that the real OpenCode 1.19.5 made in the scenarios of tests/rig/opencode.py."""

import pytest

import headway
from tests.runtimes.following import Follower, essentials, outline
from tests.runtimes.opencode.store import CAPTURES, writes_of

DONE = "no_check_declared"
# What the runs are said to be doing, write by write. `working` stands for each of its reasons.
COURSES = {
    "healthy": ["working", DONE],
    "looping": ["working", "loop!", f"{DONE}*!"],
    "permission": [
        "working",
        "needs_human!",
        "working",
        "cancelled",
        "cancelled working",
        "cancelled needs_human!",
    ],
    "denied_headless": ["working", "failed!"],
    "interrupted": ["working", "cancelled"],
    "killed": ["working"],
    "refused": ["working", "failed!"],
    "subagent": ["working", "on_agent", "on_agent working", f"on_agent {DONE}", f"working {DONE}", f"{DONE} {DONE}"],
    "background": [
        *("working", "on_agent", "working", "working working", "on_agent working", "on_agent needs_human!"),
        *("on_agent working", f"on_agent {DONE}", f"working {DONE}", f"{DONE} {DONE}"),
    ],
    "history": [" ".join([DONE] * done + [last]) for done in range(4) for last in ("working", DONE)],
    "overflow": ["working", DONE],
}


def summary(report):
    return " ".join(
        "working" if each in ("starting", "progress", "tool_running") else each for each in outline(report).split()
    )


@pytest.mark.parametrize("capture", COURSES)
def test_every_cut_has_its_verdict_and_reading_in_pieces_changes_no_event(store, capture):
    follower, course, writes = Follower(store.folder), [], writes_of(capture)
    for write, following in zip(writes, [*writes[1:], writes[-1]], strict=True):
        # Judged just before the next write, when a wait is at its longest.
        now = store.replay(write).now = max(write["at"], following["at"] - 1) / 1000 + 0.0005
        if (said := summary(report := follower.look(now))) and course[-1:] != [said]:
            course.append(said)
            if capture != "history":
                assert essentials(store.check()) == essentials(report)
    assert course == COURSES[capture]
    assert '"runtime":"1.19.5"' in follower.evidence
    assert follower.problems == []
    followed = set(follower.events)
    follower.restart()
    follower.look(now)
    # With the undone prompt deleted, the run before it is closed once more, by the prompt that took its place.
    added = [follower.events[key].kind for key in follower.events.keys() - followed]
    assert added == (["closed"] if capture == "history" else [])
    assert not [
        word for word in ("Fix the", "cart", "Cart", "/srv", "Refused", "currency") if word in follower.evidence
    ]


@pytest.mark.parametrize("capture", [name for name in COURSES if name != "history"])
def test_tokens_and_cost_equal_opencodes_own_totals(store, capture):
    report = store.replay(*writes_of(capture)).check()
    assert (report.problems, report.skipped) == ([], {})
    totals = store.sql("SELECT sum(tokens_input), sum(tokens_output + tokens_reasoning), sum(cost) FROM session")
    counted = [(run.tokens.input, run.tokens.output, run.cost_usd or 0) for run in report.runs]
    assert tuple(map(sum, zip(*counted, strict=True))) == pytest.approx(totals.fetchone())


def test_a_healthy_run_has_its_receipt_title_and_resume_command(store):
    (run,) = store.replay(*writes_of("healthy")).check().runs
    assert (run.why, run.title) == ("Changed 1 file; tests passed; committed.", "Cart total")
    assert (run.agent, run.project, run.branch, run.unattended) == ("opencode", "shop", "main", True)
    assert run.terminal.resume == f"opencode --session {run.operation}"


def test_an_export_gives_the_same_events_as_the_database(store):
    exported = store.folder.parent / "exports"
    exported.mkdir()
    (exported / "session.json").write_bytes((CAPTURES / "healthy.json").read_bytes())
    both = [Follower(store.replay(*writes_of("healthy")).folder), Follower(exported)]
    assert [outline(each.look(store.now)) for each in both] == [DONE, DONE]
    assert both[0].events == both[1].events


def test_a_subagents_work_is_on_its_parents_receipt(store):
    parent, child = sorted(store.replay(*writes_of("subagent")).check().runs, key=lambda run: run.started_at)
    assert (child.agent, child.parent, child.operation) == ("general", parent.run, parent.operation)
    assert (parent.why, child.title) == ("Changed 1 file; tests passed; not committed.", "Mend the cart")


def test_a_fork_has_only_its_own_work_and_a_typed_command_is_nobodys(store):
    runs = sorted(store.replay(*writes_of("history")).check().runs, key=lambda run: run.started_at)
    assert [(run.title, run.steps, run.tokens.input) for run in runs] == [
        ("Cart total", 1, 300),
        ("Cart total › Round it down", 0, 100),  # noqa: RUF001
        ("Cart total (fork #1)", 0, 100),
    ]


def test_without_a_look_at_the_processes_a_killed_run_is_uncertain(store):
    (run,) = store.replay(*writes_of("killed")).check(after_s=600).runs
    assert (run.state, run.reason) == ("uncertain", "tool_silent")


def test_a_rejected_key_is_named_by_its_class_and_status(store):
    store.replay(*writes_of("refused"))
    assert "APIError 401" in headway.check(store.folder, now="last").runs[0].why
