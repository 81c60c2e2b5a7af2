"""Read an `exec` script: JavaScript in which the model calls its tools, and prints what it likes of their results."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

TOOLS = frozenset({"exec", "js_repl"})

_DEFAULT_YIELD_S = 30.0
_MAX_VALUES = 200
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\.)*+`)"""
_TOKEN = re.compile(rf"""\btools\.(\w+)|["']?\b(cmd|workdir|chars)["']?\s*:\s*({_STRING}?)|{_STRING}""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_ESCALATION = re.compile(r"""sandbox_permissions["']?\s*:\s*["'`](?:require_escalated|with_additional_permissions)""")
_YIELD_TIME = re.compile(r"""\s*// *@exec:[^\n]*"yield_time_ms"\s*:\s*(\d{1,12})""")
_JSON_START = re.compile(r'^[\[{]|\{(?=\s*"chunk_id")', re.MULTILINE)
_TIMER = re.compile(r"\bsetTimeout\(|\btools\.\w*sleep\(")
_SLEEPS_FIRST = re.compile(r"\s*(?:cd \S+ ?(?:&&|;) ?)?sleep \d")
_decode_prefix = json.JSONDecoder().raw_decode


class InnerCall(NamedTuple):
    tool: str
    arguments: dict[str, str | None]
    """Its `cmd`, `workdir` and `chars`, where given. None stands for a value that the script computes."""


class CommandResult(NamedTuple):
    """What a script's `exec_command` or `write_stdin` returned."""

    output: str
    exit_code: int | None
    session: str | None
    """The id under which the command is still running."""


def calls_in(script: str) -> list[InnerCall]:
    """Return the tool calls in a script's text. A loop or a condition may run each any number of times."""
    calls: list[InnerCall] = []
    for tool, name, literal in _TOKEN.findall(script):
        if tool:
            calls.append(InnerCall(tool, {}))
        elif name and calls:
            is_plain = literal and not (literal[0] == "`" and "${" in literal)
            calls[-1].arguments.setdefault(name, unescaped(literal[1:-1]) if is_plain else None)
    return calls


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES.get(match[1], match[1]), text)


def ends_with_a_poll(calls: list[InnerCall]) -> bool:
    return bool(calls) and _is_poll(calls[-1])


def waits_first(script: str) -> bool:
    """Return whether a script sleeps, or polls a process before it does something else."""
    calls = calls_in(script)
    sleeps = any(_SLEEPS_FIRST.match(call.arguments.get("cmd") or "") for call in calls)
    return sleeps or any(map(_is_poll, calls[:-1])) or bool(_TIMER.search(re.sub(_STRING, "", script)))


def _is_poll(call: InnerCall) -> bool:
    return call.tool == "write_stdin" and call.arguments.get("chars", "") == ""


def asks_to_escalate(script: str) -> bool:
    return bool(_ESCALATION.search(script))


def yields_within_s(script: str) -> float:
    """Return how long a script runs before its call returns, finished or not."""
    return int(stated[1]) / 1000 if (stated := _YIELD_TIME.match(script)) else _DEFAULT_YIELD_S


def unwrap(printed: str) -> tuple[str, list[CommandResult]]:
    """Return a script's output with each command's result replaced by its own output, and those results."""
    results: list[CommandResult] = []
    parts, end = [], 0
    for start in islice(_JSON_START.finditer(printed), _MAX_VALUES if '"output"' in printed else 0):
        if start.start() < end:
            continue
        try:
            value, after = _decode_prefix(printed, start.start())
            found = list(_results_in(value))
        except (ValueError, RecursionError):
            continue
        if found:
            parts += [printed[end : start.start()], "\n".join(result.output for result in found)]
            results, end = results + found, after
    return "".join(parts) + printed[end:], results


def _results_in(value: object) -> Iterator[CommandResult]:
    if isinstance(value, dict) and isinstance(value.get("output"), str) and value.keys() & {"exit_code", "session_id"}:
        code, session = value.get("exit_code"), value.get("session_id")
        code = code if type(code) is int else None
        yield CommandResult(value["output"], code, str(session) if session and code is None else None)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _results_in(each)
