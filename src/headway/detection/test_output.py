"""Read how many tests failed from a test runner's closing summary.

The hook imports this module on every tool call, so a pattern is compiled only after its cue has been found.
"""

import re

_TAIL = 1500  # Room for what a wrapper or a coverage note prints after the summary.
_DEPTH = 4
COLOURS = r"\x1b\[[\d;]*m"
_COUNT = r"(?<![\d.])(\d{1,9}) (?:failed|failures?|failing|errors?)\b"
_NAMED_COUNT = r"(?i)(?<!\bexpected )\b(?:failures|errors|failed|successes)[=:] *(\d{1,9})"

# Each runner's cues, its summary, and how the summary gives counts. A summary begins its line, so prose
# and source code that mention one are not taken for it.
_RUNNERS = (
    # pytest
    (
        (" passed", " failed", " error"),
        r"=* ?(?=.*\d (?:passed|failed|error.* in ))\d+ [a-z]+(?:, \d+ [a-z]+)*(?: in [\d.]+ ?s.*|(?=\r?\n))",
        _COUNT,
    ),
    # unittest
    (("\nRan ",), r"Ran [1-9]\d* tests? in [\d.]+s\s+(?:OK|FAILED).*", _NAMED_COUNT),
    # Jest and Vitest. A suite that cannot load fails without a failing test.
    (("Test Suites:", "Test Files"), r"Test (?:Suites:|Files) +\d+ failed.*\n *Tests:? ++(?!\d+ failed)", _COUNT),
    (("Tests:", "Tests "), r"Tests:? +\d+ (?:failed|passed|skipped|todo).*", _COUNT),
    # Mocha
    ((" passing",), r"\d+ passing \(\w+\)(?:\s+\d+ (?:pending|failing))*", _COUNT),
    # Maven, PHPUnit, dotnet
    (("Tests run:",), r"(?:\[\w+\] )?Tests run: \d+, Failures: .*", _NAMED_COUNT),
    (("ssertion",), r"(?:Tests: \d+, Assertions: |OK \(\d+ tests?, ).*", _NAMED_COUNT),
    (("Failed:",), r"(?:Passed|Failed)! +- Failed: .*", _NAMED_COUNT),
    # RSpec, Minitest, ExUnit, Gradle, CTest
    ((" failure",), r"(?:\d+ \w+, )?\d+ (?:examples?|tests?|assertions?), \d+ failures?.*", _COUNT),
    ((" completed,",), r"\d+ tests? completed, \d+ failed.*", _COUNT),
    (("% tests passed",), r"\d+% tests passed, .*", r"(\d{1,9}) tests? failed"),
    # node --test and TAP
    ((" fail ",), r"\S pass \d+\s+\S fail \d+", r"fail (\d{1,9})"),
)
# Every summary has one of these.
_CUES = ("pass", "ail", " error", "OK", "FAIL", "ok ")


def count_failing_tests(output: object) -> int | None:
    """Count the failures and errors in the output's last test run. Return None if the output is not a test run's."""
    if isinstance(output, str):
        return _count_in_text(output)
    counts = [count for text in _strings(output, _DEPTH) if (count := _count_in_text(text)) is not None]
    return max(counts, default=None)


def _strings(value: object, depth: int) -> list[str]:
    """Return the strings inside a structured result, such as its stdout and stderr."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if not depth or not isinstance(value, list):
        return []
    return [text for item in value[-16:] for text in _strings(item, depth - 1)]


def _count_in_text(text: str) -> int | None:
    tail = text[-_TAIL:]
    for cue in _CUES:
        if cue in tail:
            break
    else:
        return None
    if text.startswith(("{", "[", '"')):
        # A result sent as a string of JSON: put its texts on lines of their own.
        tail = tail.replace("\\n", "\n").replace("\\t", "\t").replace("\\u001b", "\x1b").replace('"', "\n")
    if "\x1b" in tail:
        tail = re.sub(COLOURS, "", tail)
    lines = f"\n{tail}\n"
    counts = _cargo_counts(lines) + _go_counts(lines)
    for cues, summary, count in _RUNNERS:
        for cue in cues:
            if cue in lines:
                if summaries := re.findall(r"\n *+" + summary, lines):
                    counts.append(sum(map(int, re.findall(count, summaries[-1]))))
                break
    # One command may run several runners, and a pass in one must not hide a failure in another.
    return max(counts, default=None)


def _cargo_counts(lines: str) -> list[int]:
    """Sum Cargo's summaries. It prints one for each target, and the last is often empty."""
    found = "test result: " in lines and re.findall(r"\ntest result: \w+\. \d+ passed; (\d{1,9}) failed", lines)
    return [sum(map(int, found))] if found else []


def _go_counts(lines: str) -> list[int]:
    """Count Go's failure lines. It prints no totals, only a line for each failing test and for each package."""
    failed = lines.count("\n--- FAIL: ") or lines.count("\nFAIL\t")
    return [failed] if failed or "\nok  \t" in lines else []
