"""Read from a model span how its reply ended, and what it said if it called no tool."""

import re
from typing import Any, NamedTuple

from headway.detection.fingerprint import is_redacted
from headway.otlp.export import Span
from headway.otlp.values import items, parse_json
from headway.runtimes.tail import dig

_MAX_MESSAGES = 64
_CUT_OFF = frozenset({"length", "max_tokens", "max_output_tokens"})
_PROMPT_FIELDS = tuple((f"role.{index}", f"prompt.{index}") for index in range(_MAX_MESSAGES))
_MODEL_ROLES = ("assistant", "model", "ai")
_NUMBER = re.compile(r"\d+")

ATTRIBUTES = {
    "finish_reason": [
        "gen_ai.response.finish_reasons",
        "gen_ai.response.finish_reason",
        "gen_ai.completion.0.finish_reason",
        "llm.finish_reason",
    ],
    "input_messages": ["gen_ai.input.messages"],
    "instructions": ["gen_ai.system_instructions"],
    "output_messages": ["gen_ai.output.messages"],
    "completion": ["gen_ai.completion.0.content", "llm.output_messages.0.message.content"],
    "requested_tool": [
        "gen_ai.completion.0.tool_calls.0.name",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name",
    ],
    **{
        field: [f"gen_ai.prompt.{index}.{name}", f"llm.input_messages.{index}.message.{name}"]
        for index, fields in enumerate(_PROMPT_FIELDS)
        for field, name in zip(fields, ("role", "content"), strict=True)
    },
}


class Reply(NamedTuple):
    text: str
    prompts: list[str] | None
    """The distinct messages that it answered, which stay the same while a conversation only repeats itself."""


def is_cut_off(span: Span) -> bool:
    """Return whether the reply stopped at the limit on its length."""
    return not _CUT_OFF.isdisjoint(_finish_reasons(span))


def reply_of(span: Span) -> Reply | None:
    """Return the span's reply, or None if it called a tool, failed, or is hidden and not known to be blank."""
    fields = span.fields
    if span.has_error or "requested_tool" in fields:
        return None
    if "output_messages" in fields:
        messages = items(parse_json(fields["output_messages"]))
        parts = [part for message in messages for part in items(dig(message, "parts"))]
        if any("call" in str(dig(part, "type")) for part in parts):
            return None
        texts = [dig(part, "content") for part in parts if dig(part, "type") == "text"]
        # Some libraries send the parts without their content.
        text = "\n".join(texts) if messages and all(isinstance(each, str) for each in texts) else None
    else:
        choices = (event.get("message") for name, event in span.events if name == "gen_ai.choice")
        text = fields.get("completion", next(choices, None))
    if not isinstance(text, str):
        text = "" if fields.get("output_tokens") in (0, "0") and fields.get("input_tokens") else None
    if text is None or any("tool" in reason or "function" in reason for reason in _finish_reasons(span)):
        return None
    return Reply(text, _prompts(span, text))


def _finish_reasons(span: Span) -> list[str]:
    stated: list[Any] = [span.fields.get("finish_reason"), *(event.get("finish_reason") for _, event in span.events)]
    # Parsing every reply would be slow, and most have no reason of interest.
    if not any(stated) and any(f'"{reason}"' in str(span.fields.get("output_messages")) for reason in _CUT_OFF):
        stated = [dig(message, "finish_reason") for message in items(parse_json(span.fields["output_messages"]))]
    return [str(reason).lower() for each in stated if each for reason in items(parse_json(each)) or [each]]


def _prompts(span: Span, reply: str) -> list[str] | None:
    messages = _messages(span)
    texts = [text for _, text in messages if text and not is_redacted(text)]
    told = [text for role, text in messages if role not in _MODEL_ROLES]
    if told and all(told) and told[-1] in told[:-1] and told[-1] in texts:
        # It is told the same again, so its own earlier replies are no news, however they were worded.
        texts = told
    elif reply.strip() and reply not in texts:
        # A flattened message with an image has no `content`, so only the whole request tells two of them apart.
        whole = str(span.fields.get("input") or "")
        texts += [whole] if whole and not is_redacted(whole) else []
        # A request may be sampled many times for similar answers, so only the same answer repeats it.
        texts += [_NUMBER.sub("", reply)] if texts else []
    return sorted({*texts, str(span.fields.get("instructions"))}) if texts else None


def _messages(span: Span) -> list[tuple[object, str]]:
    """Return the role and the text of each part of the request, in any of the three layouts."""
    fields = span.fields
    messages = [
        (dig(message, "role"), dig(part, "content") or part)
        for message in items(parse_json(fields.get("input_messages")))
        for part in items(dig(message, "parts"))
    ]
    messages += [(fields.get(role), fields.get(text)) for role, text in _PROMPT_FIELDS]
    messages += [
        (name.split(".")[-2], event.get("content")) for name, event in span.events if name.endswith(".message")
    ]
    return [(role, str(text or "")) for role, text in messages if role or text]
