import msgspec
import pytest

from headway.model import events as ev
from headway.storage.codec import COMMON, LAYOUTS, decode_event, encode_event
from tests.story import Story


@pytest.mark.parametrize("kind", ev.KINDS.values())
def test_every_field_of_every_kind_is_stored(kind):
    stored = f"operation observed_at {COMMON} {LAYOUTS[kind]}".replace("|", "").split()
    assert sorted(stored) == sorted(kind.__struct_fields__)


def test_an_event_comes_back_equal():
    story = Story().start("a", checks=["tests"], versions={"b": "2", "a": "1"}).calls("ls", "x", depends_on=["e"])
    for event in story.spends(0.25).asks(due_in_s=5).progresses(value=3).is_checked("t", uncertainty="low").events():
        assert decode_event(encode_event(event), event.operation, event.observed_at) == event


def test_a_row_from_before_a_field_existed_takes_its_default():
    body = msgspec.msgpack.encode([6, "id", "run", "source", None, None, None, [], None, None, None, "call", "shell"])
    names = {"id": "id", "run": "run", "operation": "op", "source": "source", "call": "call", "tool": "shell"}
    assert decode_event(body, "op", 1.0) == ev.ToolFinished(observed_at=1.0, **names)


def test_an_event_that_uses_no_later_field_keeps_its_released_length():
    common = {"id": "1", "run": "r", "operation": "r", "source": "s", "observed_at": 0}
    events = [
        ev.Heartbeat(**common),
        ev.OutcomeChecked(**common, check="c", result="passed"),
        ev.ToolFinished(**common, call="c"),
    ]
    assert [len(msgspec.msgpack.decode(encode_event(event))) for event in events] == [11, 16, 18]
