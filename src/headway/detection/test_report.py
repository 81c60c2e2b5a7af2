"""Read from a check's output which tests failed, how many ran, and whether it could not run at all."""

import re
from typing import Literal, NamedTuple

from headway.detection.test_output import COLOURS

MAX_LINE = 300

_FAILING_TEST = re.compile(
    r"""
    (?:FAILED|ERROR)\ (\S+\.py(?:::.+?)?)(?:\ -\ .*)?$                   # pytest
    | (?:FAIL|ERROR):\ (\w+\ \(.+?\))                                    # unittest
    | ---\ FAIL:\ (\S+) | FAIL\s+(\S+)\ \[(?:build|setup)\ failed\]      # Go
    | test\ (.+)\ \.\.\.\ FAILED | FAIL\ \[\ *[\d.]+s\]\ (.+)            # Cargo, nextest
    | FAIL\ +(\S+\.[cm]?[jt]sx?(?:\ >\ .+)?) | ●\ (?!Console)(.+)        # Vitest, Jest
    | (?:\(fail\)|✖)\ (?!failing\ tests:)(.+?)(?:\ [\[(][\d.]+m?s[\])])?$  # Bun, Node
    | not\ ok\ \d+\ (?:-\ )?(?!.*\#\ (?i:todo|skip))(.+)                 # TAP
    | rspec\ \S+\ \#\ (.+) | (\S.*\ >\ .+)\ FAILED$ | Failed\ (\S+)\ \[  # RSpec, Gradle, dotnet
    """,
    re.VERBOSE,
)
_ERROR_WORDS = re.compile(r"(?i)error|fail|assert|exception|panic|expected|not ok")
_VARYING = re.compile(r"(?<![\w.])(?:/private)?/(?:tmp|var/tmp|var/folders)/\S+|0x[0-9a-f]+|\b[0-9a-f-]{8,}\b|[\d.]*\d")
_SUMMARY = re.compile(r"(?i)\d+ (?:pass|fail|error|test)|(?:pass|fail)\w*:? \d")
_PASSED = re.compile(
    r"(?:test result: \w+\. |Tests:? +(?:\d+ \w+(?:,| \|) )*|=* ?(?:\d+ \w+, )*)(\d{1,9}) pass(?:ed|ing)?\b"
    r"|\S pass (\d{1,9})$"
)
_RAN = re.compile(r"Ran (\d{1,9}) tests? in |(\d{1,9}) (?:examples?|runs?), ")
_SKIPPED = re.compile(r"(?:OK|FAILED) \(.*skipped=(\d{1,9})|\d+ examples?, .*?(\d{1,9}) pending")

Obstacle = Literal["missing_program", "missing_dependency", "port_in_use", "no_resources"]

_OBSTACLES: dict[Obstacle, re.Pattern[str]] = {
    "missing_program": re.compile(
        r"\S*python[\d.]*: No module named (\w+)"
        r"|(?:\S*sh|g?make(?:\[\d+\])?|\S*env): (?:(?:line )?\d+: )?\W?([\w./+-]+)\W?: "
        r"(?:(?:[Cc]ommand )?not found|No such file or directory)"
        r"|g?make(?:\[\d+\])?: \*\*\* .*Error 127|error: (?:no such command|Failed to spawn): `([\w-]+)"
        r"|.*\bexecutable file not found in|mise ERROR .*not (?:trusted|installed)"
    ),
    "missing_dependency": re.compile(
        r"(?:E +)?(?:ModuleNotFound|Import)Error: (?:.*: )?No module named '?(\w+)"
        r"|(?:# )?(?:\w*Error.*?: )?(?:Cannot find (?:module|package)|Failed to resolve import) ['\"](@?\w[\w.-]*)"
        r"|.*\bnode_modules missing|.*pytest: error: unrecognized arguments|.*: missing go\.sum entry"
        r"|.*: no required module provides package|error: (?:failed to download|no matching package named)"
        r"|.*Could not find (?:gem |.* in locally installed gems)"
    ),
    "port_in_use": re.compile(r"(?i).*(?:error|errno|bind|listen).*(?:address already in use|EADDRINUSE)"),
    "no_resources": re.compile(r"(?i).*(?:error|errno).*(?:too many open files|no space left on device)"),
}


class Blocked(NamedTuple):
    obstacle: Obstacle
    name: str | None
    """The program or module that is missing."""


def clean_lines(output: str) -> list[str]:
    return [line.strip()[:MAX_LINE] for line in re.sub(COLOURS, "", output).splitlines() if line.strip()]


def failing_tests(lines: list[str]) -> list[str]:
    matches = filter(None, map(_FAILING_TEST.match, lines))
    return list(dict.fromkeys(match[match.lastindex or 0] for match in matches))


def error_lines(lines: list[str]) -> set[str]:
    """Return the lines that describe a failure, without the numbers and temporary paths that differ from run to run."""
    errors = (line for line in lines if _ERROR_WORDS.search(line) and not _SUMMARY.search(line))
    return {_VARYING.sub("0", line) for line in errors}


def count_tests(lines: list[str], failing: int) -> int | None:
    """Return how many tests ran, if the runner says. Skipped ones do not count."""

    def total(pattern: re.Pattern[str]) -> int | None:
        counts = [int(match[match.lastindex or 0]) for match in map(pattern.match, lines) if match]
        return sum(counts) if counts else None

    if (ran := total(_RAN)) is not None:
        return ran - (total(_SKIPPED) or 0)
    passed = total(_PASSED)
    return (failing or None) if passed is None else passed + failing


def obstacles(lines: list[str]) -> list[Blocked]:
    """Return the signs that a command failed because of its environment."""
    return [
        Blocked(obstacle, match[match.lastindex] if match.lastindex else None)
        for obstacle, pattern in _OBSTACLES.items()
        for match in map(pattern.match, lines)
        if match
    ]
