from datetime import datetime

from tests.story import EPOCH, Story, seconds


def send_stories(server, *stories, now="0s"):
    """Send what is new in each story, as if its offset `now` were the present. Return once it is judged."""
    rows = []
    for story in stories:
        for row in story.rows:
            offset = datetime.fromisoformat(row["observed_at"]).timestamp() - EPOCH
            rows.append(row | {"held_s": seconds(now) - offset})
        story.rows = []
    server.send(rows).raise_for_status()
    server.runs(state="missed")


def deadlock(operation, members=("a", "b", "c"), queued=("queued",), **labels):
    """Stale at ten minutes. The last member's wait is the newest."""
    story = Story(operation)
    for number, (member, blocker) in enumerate(zip(members, [*members[1:], members[0]], strict=True)):
        story.at(number).start(member, **labels).waits_on(blocker)
    for run in queued:
        story.start(run, **labels).waits_on(members[0])
    return story
