"""Report on stories, as from logs or as from a server."""

from math import inf

from headway.engine.report import judge_all
from headway.engine.titles import Titles
from headway.reporting.from_logs import report_judged
from headway.reporting.period import report_period
from headway.storage.ledger_queries import Bounds
from tests.story import EPOCH, Story, seconds


def events_of(*stories):
    return [event for story in stories for event in story.events()]


def from_logs(*stories, at, since=None, by="project"):
    now = EPOCH + seconds(at)
    start = None if since is None else EPOCH + seconds(since)
    return report_judged(judge_all(events_of(*stories), now), start, now, by, Titles())


def from_server(stepped, since=None, until=None, by="project", **options):
    bounds = Bounds(-inf if since is None else EPOCH + seconds(since), EPOCH + seconds(until) if until else inf)
    return stepped.query(lambda connection: report_period(connection, bounds, stepped.now, by, **options))


def load(stepped, *stories, at):
    """Store the stories at once, and judge them as of a time."""
    stepped.wait_until(at)
    stepped.store(events_of(*stories))
    stepped.work()


def nightly(number, *, passes=True, check="1", usd=1.0, takes=60, name="nightly", every=3600, **labels):
    story = Story(f"{name}-{number}").at(number * every)
    story.start("run", job=name, unattended=True, checks=["tests"], versions={"check:tests": check}, **labels)
    return story.after(takes).spends(usd).claims_done().after(1).is_checked("tests", "passed" if passes else "failed")
