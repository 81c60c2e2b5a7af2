"""The records of a session file."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

_Count = Annotated[int, Meta(ge=0, le=2**50)]
_Id = Annotated[str, Meta(max_length=400)]


class Tokens(Struct):
    """`input` includes `cached`. The other counts do not overlap."""

    input: _Count | None = None
    output: _Count | None = None
    cached: _Count | None = None
    thoughts: _Count | None = None
    tool: _Count | None = None


class ToolCall(Struct, rename="camel"):
    id: str = ""
    name: str = ""
    args: Any = None
    status: str = ""
    result: Any = None
    timestamp: Any = None
    """When its status was written."""
    agent_id: str | None = None


class Patch(Struct, rename="camel"):
    remove_ids: list[str] = []


class Record(Struct, rename="camel"):
    """A message, a session's header, or a change to either. Which fields are present tells them apart."""

    id: _Id | None = None
    type: str = ""
    timestamp: Any = None
    content: Any = None
    display_content: Any = None
    """What the user typed, if the model was sent something else."""
    tool_calls: list[ToolCall] | None = None
    tokens: Tokens | None = None
    model: str | None = None

    session_id: _Id | None = None
    project_hash: str | None = None
    start_time: Any = None
    last_updated: Any = None
    kind: str | None = None
    summary: str | None = None
    directories: list[str] | None = None
    messages: "list[msgspec.Raw] | None" = None

    update: "Record | None" = field(name="$set", default=None)
    patch: Patch | None = field(name="$patch", default=None)
    rewind_to: str | None = field(name="$rewindTo", default=None)


class Unknown(Struct):
    """A record of none of those kinds."""

    type: str


_decode = msgspec.json.Decoder(Record).decode


def decode_record(text: bytes) -> Record | Unknown:
    record = _decode(text)
    if record.id or record.session_id or record.update or record.patch or record.rewind_to:
        return record
    return Unknown(record.type or next((key for key in msgspec.json.decode(text) if key.startswith("$")), ""))


def parts_of(content: object) -> list[Any]:
    return content if isinstance(content, list) else [content]


def texts_of(content: object) -> list[str]:
    """Return the text of each part, without the model's thoughts."""
    parts = (p.get("text") if isinstance(p, dict) and not p.get("thought") else p for p in parts_of(content))
    return [text for text in parts if isinstance(text, str)]


def responses_in(content: object) -> list[dict[str, Any]]:
    """Return the results of tool calls."""
    found = (part.get("functionResponse") for part in parts_of(content) if isinstance(part, dict))
    return [response for response in found if isinstance(response, dict)]
