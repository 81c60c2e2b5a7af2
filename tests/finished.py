"""Stories of runs that have finished with a receipt."""

from tests.engine.test_receipts import does, stops
from tests.story import Story

RANKED = ["asking", "red", "stale", "untested-late", "untested"]
"""The runs of `lunch_break` that have a follow-up, the most pressing first."""


def finished(name, actions="", *, at=0, asks=False, **labels):
    return stops(does(Story(name).at(at).start(name, **labels), actions), asks=asks)


def lunch_break():
    """Neither the order of the list nor that of their times is their rank."""
    return [
        finished("green", "edit green commit", at="1m"),
        finished("untested-late", "edit", at="9m"),
        finished("stale", "edit green edit", at="2m"),
        finished("asking", "edit red", at="3m", asks=True),
        finished("untested", "edit", at="5m"),
        finished("red", "edit red", at="7m"),
        finished("answered", at="8m", asks=True).event("closed", reason="next_prompt"),
    ]
