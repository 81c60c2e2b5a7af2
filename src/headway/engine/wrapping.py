"""A run of `headway run` ends when its command exits.

The runtimes inside the command report on the same run, and each says that it is done, has failed or has closed. That
ends one step of the command, which may well take another. A failure with no success after it is not forgotten, though.
"""

from headway.engine.summary import Summary
from headway.model import events as ev

WRAPPER = "headway/run"

_ENDS_AND_BEGINNINGS = (ev.ClaimedDone, ev.Failed, ev.Cancelled, ev.Closed, ev.Resumed, ev.ContactFailed)


def absorbs(run: Summary, event: ev.Event) -> bool:
    """Take an event of a wrapped run, and return whether that is all there is to it."""
    if event.source == WRAPPER:
        if isinstance(event, ev.ClaimedDone):
            run.ending = run.ending or run.inner_failure
        return False
    if not isinstance(event, _ENDS_AND_BEGINNINGS):
        return False
    if isinstance(event, ev.ClaimedDone):
        run.own_sources |= {event.source}
        run.inner_failure = None
    elif isinstance(event, ev.Failed):
        run.inner_failure = event
        run.ending = run.ending or (event if run.closed else None)
    elif isinstance(event, ev.Closed | ev.ContactFailed):
        run.calls.clear()
        run.waits.clear()
    return True
