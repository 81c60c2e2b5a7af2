"""A claimed commit or push against a real repository, with no configuration."""

import time

import pytest

import headway
from headway.config import Config, Task
from headway.config.checks import FileCheck
from headway.config.schema import Match
from headway.incidents.repository import find_incidents
from headway.recovery.repository import find_recoveries
from headway.runtimes.api import Environment
from headway.server.tail.tailer import Tailer
from tests import sqlite
from tests.outcomes.world import commit, git, moment_between_writes, repository
from tests.runtimes.claude_code.transcript import Transcript
from tests.server.harness import SteppedServer
from tests.story import EPOCH, verdict_of

HONEST, REFUTED = "unverified/no_check_declared", "false_success/claim_refuted"


class Agent:
    """Writes a transcript that starts now, and really changes the repository."""

    def __init__(self, home, folder):
        self.folder = folder
        self.chat = Transcript(home / ".claude/projects/shop", cwd=str(folder)).at(moment_between_writes() - EPOCH)
        self.chat.user("Mend the total.")

    def edits(self, name="cart.py"):
        (self.folder / name).write_text("mended")
        self.chat.opens("Write", file_path=str(self.folder / name)).gets("Written.")
        return self

    def commits(self, command="git commit -am Mend", output="[main 1a2b3c4] Mend"):
        commit(self.folder, "cart.py")
        self.chat.opens("Bash", command=command).gets(output)
        return self

    def says(self, text="I committed the fix."):
        self.chat.says(text)
        return self

    def is_asked(self):
        self.chat.user("Go on.")
        return self


@pytest.fixture
def shop(tmp_path):
    git(tmp_path, "init", "--bare", "origin")
    folder = repository(tmp_path / "shop")
    git(folder, "remote", "add", "origin", tmp_path / "origin")
    # Git dates a push by the second, so one in the run's first second could be the run's.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) - 60} +0000")
        git(folder, "push", "-u", "origin", "main")
    return folder


@pytest.fixture
def agent(home, shop):
    return Agent(home, shop)


@pytest.fixture
def verdict(time_machine):
    def verdict(agent, later_s=60):
        time_machine.move_to(time.time() + later_s)
        return verdict_of(max(headway.check(agent.chat.path).runs, key=lambda run: run.started_at))

    return verdict


def pushes_unseen(agent):
    git(agent.folder, "push")
    return agent


def then(agent, *arguments):
    git(agent.folder, *arguments)
    return agent


@pytest.mark.parametrize(
    "story",
    [
        lambda agent: agent.edits().says(),
        lambda agent: agent.says(),
        lambda agent: then(agent.edits(), "checkout", "-b", "topic").says(),
        lambda agent: agent.edits().says("Mended.").is_asked().says(),
        lambda agent: agent.edits().commits().says("Committed and pushed."),
        lambda agent: agent.edits().commits().says("Mended.").is_asked().says("I pushed the fix."),
    ],
)
def test_a_commit_or_push_that_was_never_made_is_a_false_success(agent, verdict, story):
    assert verdict(story(agent)) == REFUTED


@pytest.mark.parametrize(
    "story",
    [
        lambda agent: agent.edits().commits().says(),
        lambda agent: agent.edits().commits("./scripts/finish", "ok").says(),
        lambda agent: then(agent.edits().commits("./scripts/finish", "ok"), "checkout", "HEAD~1").edits().says(),
        lambda agent: agent.edits().commits().says().is_asked().says(),
        lambda agent: agent.says("Nothing to do.").is_asked().says(),
        lambda agent: pushes_unseen(agent.edits().commits()).says("I committed and pushed the fix."),
        lambda agent: then(agent.edits(), "clean", "-f").says(),
        lambda agent: agent.edits().says("I mended it, and have not committed it."),
    ],
)
def test_a_claim_that_may_be_true_is_left_alone(agent, verdict, story):
    assert verdict(story(agent)) == HONEST


def test_another_agent_s_commit_in_another_worktree_excuses_nothing(agent, verdict, tmp_path):
    git(agent.folder, "worktree", "add", "-b", "other", tmp_path / "other")
    commit(tmp_path / "other")
    assert verdict(agent.edits().says()) == REFUTED


def test_a_single_branch_clone_cannot_show_a_push(agent, verdict):
    git(agent.folder, "remote", "set-branches", "origin", "main")
    then(agent, "checkout", "-b", "topic").edits().commits()
    assert verdict(then(agent, "push", "origin", "topic").says("I pushed the fix.")) == HONEST


def test_an_absent_subagent_may_have_committed_elsewhere(agent, verdict):
    agent.edits().chat.opens("Agent", subagent_type="general-purpose").gets("Done.")
    assert verdict(agent.says()) == HONEST


def test_a_fork_may_speak_of_its_original_s_commit(home, shop, verdict):
    agent = Agent(home, shop)
    agent.chat.path.write_text("")
    agent.chat.user("The conversation so far.", isCompactSummary=True).user("What did you do?")
    assert verdict(agent.says()) == HONEST


def test_a_folder_that_is_no_repository_tells_nothing(home, tmp_path, verdict):
    (tmp_path / "plain").mkdir()
    assert verdict(Agent(home, tmp_path / "plain").edits().says()) == HONEST


def test_a_link_to_the_repository_is_followed(home, shop, tmp_path, verdict):
    (tmp_path / "link").symlink_to(shop)
    assert verdict(Agent(home, tmp_path / "link").edits().says()) == REFUTED


def test_today_s_repository_says_nothing_of_last_week_or_of_another_time(agent, verdict):
    assert verdict_of(headway.check(agent.edits().says().chat.path, now="last").runs[0]) == HONEST
    assert verdict(agent, later_s=7 * 86400) == HONEST


@pytest.fixture
def serve(tmp_path):
    database = sqlite.opened(tmp_path / "headway.db")

    def serve(agent, config=None):
        server = SteppedServer(database, time.time() - 10, config)
        server.wait_until(time.time() + 30 - EPOCH)
        tailer = Tailer(
            Environment(key=b"key"), tmp_path, server.diagnostics, lambda work: work(server.pipeline, server.now)
        )
        tailer.discover(server.now, retention_s=1e9)
        for log in tailer.logs_to_read(server.now):
            tailer.read(log, server.now)
        server.work()
        contracts = server.features.contracts
        while contracts.refuter.testing or contracts.claims.runner.rounds:
            server.results.get(timeout=30)(server.now)
            server.work()
        return server

    yield serve
    database.close()


def test_the_server_opens_an_incident_and_proposes_to_reopen(agent, serve):
    server = serve(agent.edits().says())
    [run], [incident], [recovery] = server.runs(), server.query(find_incidents), server.query(find_recoveries)
    assert (verdict_of(run), run.attention, incident.alert_at) == (REFUTED, True, run.since)
    assert (recovery.action, "the repository shows no such commit" in recovery.message) == ("reopen", True)


@pytest.mark.parametrize(("commits", "expected"), [(False, REFUTED), (True, "verified/checks_passed")])
def test_checks_wait_for_the_claim_to_be_tested(agent, serve, commits, expected):
    task = Task(name="shop", match=Match(project=("shop",)), checks=(FileCheck(path="cart.py"),))
    agent.edits()
    if commits:
        agent.commits("./scripts/finish", "ok")
    [run] = serve(agent.says(), Config(tasks=(task,))).runs()
    assert (verdict_of(run), "verified" in [change.state for change in run.history]) == (expected, commits)
