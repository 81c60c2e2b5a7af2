import gc
from collections import deque
from dataclasses import dataclass

import pydantic
import pytest

from headway.client import content
from headway.client.outgoing import prepare
from headway.detection.fingerprint import Fingerprinter

COUNT = 6000


@dataclass
class Page:
    rows: list


class Model(pydantic.BaseModel):
    rows: list


class Array:
    """What Headway uses of a NumPy array."""

    def __init__(self, rows):
        self.rows, self.nbytes = rows, 80 * len(rows)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return Array(self.rows[index]) if isinstance(index, slice) else self.rows[index]

    def tolist(self):
        assert self.nbytes <= content.LARGE
        return self.rows


SHAPES = {
    "list": list,
    "tuple": tuple,
    "deque": deque,
    "wrapped": lambda rows: {"status": "ok", "data": {"rows": rows}},
    "by id": lambda rows: {row["id"]: row for row in rows},
    "dataclass": Page,
    "pydantic": lambda rows: Model(rows=rows),
    "array": Array,
    "text in a dict": lambda rows: {"text": str(rows)},
    "bytes": lambda rows: str(rows).encode(),
}


def rows(changed_at=None):
    return [{"id": n, "name": "other" if n == changed_at else "same", "tags": ["a", "b"]} for n in range(COUNT)]


def fingerprint(field, copied):
    event = {"id": "1", "run": "r", "operation": "o", "source": "sdk", "observed_at": 1.0, field: copied}
    event |= {"kind": "progress", "metric": "m"} if field == "artifact" else {"kind": "tool_finished", "call": "c"}
    return prepare(event, Fingerprinter())[f"{field}_hash"]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_large_content_is_compared_without_being_encoded_at_once(shape, monkeypatch):
    lengths, encode = [], content._to_text
    monkeypatch.setattr(content, "_to_text", lambda value: lengths.append(len(text := encode(value))) or text)

    def of(field, changed_at=None):
        return fingerprint(field, content.snapshot(shape(rows(changed_at)), is_output=field == "output"))

    assert of("output") == of("output") != of("output", COUNT - 1)
    assert of("artifact") == of("artifact") != of("artifact", COUNT // 2)
    assert of("input") != of("input", COUNT // 2)
    assert max(lengths) < 2 * content.LARGE < len(encode(rows()))


@pytest.mark.parametrize("field", ["input", "output"])
def test_a_large_list_may_be_reused_after_the_call(field):
    result = {"rows": rows()}
    copied = content.snapshot(result, is_output=field == "output")
    result["rows"].clear()
    assert fingerprint(field, copied) == fingerprint(
        field, content.snapshot({"rows": rows()}, is_output=field == "output")
    )


def test_failing_tests_are_counted_at_the_end_of_a_large_result():
    result = {"stdout": "a line of the log\n" * 100_000 + "3 failed, 9 passed in 2.1s\n", "stderr": ""}
    event = {"id": "1", "run": "r", "operation": "o", "source": "sdk", "observed_at": 1.0, "call": "c"}
    event |= {"kind": "tool_finished", "output": content.snapshot(result, is_output=True)}
    assert prepare(event, Fingerprinter())["failing_tests"] == 3


@pytest.mark.parametrize("is_output", [True, False])
def test_large_content_that_holds_itself_is_hidden(is_output):
    cyclic = ["x" * content.LARGE]
    cyclic.append(cyclic)
    assert content.to_json(content.snapshot(cyclic, is_output=is_output), is_output=is_output) is None


@pytest.mark.parametrize("shape", ["list", "wrapped", "by id"])
def test_a_large_output_starts_no_garbage_collection(shape):
    """One would walk the agent's whole result, and stop the agent meanwhile."""
    result = SHAPES[shape](rows())
    fingerprint("output", "loads what is imported late")
    gc.collect(0)
    before = [each["collections"] for each in gc.get_stats()]
    fingerprint("output", content.snapshot(result, is_output=True))
    assert [each["collections"] for each in gc.get_stats()] == before


def test_the_inner_rows_of_a_large_output_count_but_not_the_order_of_their_keys():
    def of(result):
        return fingerprint("output", content.snapshot(result, is_output=True))

    assert of(rows()) == of([dict(reversed(row.items())) for row in rows()])
    assert len({of(rows(changed_at)) for changed_at in (None, 500, COUNT - 500)}) == 3
