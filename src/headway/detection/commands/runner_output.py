"""Find the lines in which test runners report how a run went."""

import re
from functools import cache

RED, GREEN, PART, EMPTY, START = "red", "green", "part", "empty", "start"
"""A failure; a passing run's summary; a pass of one package or target; no test found; a run's first line."""

_N = r"[1-9]\d*"
# Each pattern begins a line, so that prose and source code that quote one are not taken for it. The first match wins.
_LINES = (
    (
        "go",
        RED,
        r"--- FAIL: |FAIL(?:$|\s+\S+\s+(?:[\d.]+s|\[(?:build|setup) failed\]))|panic: test timed out|=== FAIL: ",
    ),
    ("go", RED, rf'\{{.*"Action":"(?:build-)?fail"|DONE .*, {_N} (?:failure|error)|FAIL! -- '),
    ("go", EMPTY, r"ok\s+\S+\s.*\[no tests to run\]|\?\s+\S+\s+\[no test files\]|testing: warning: no tests|DONE 0 te"),
    ("go", GREEN, rf"DONE {_N} tests?\b|SUCCESS! -- {_N} Passed"),
    ("go", PART, r'ok\s+\S+\s+(?:[\d.]+s|\(cached\))|\{.*"Action":"pass","Package":"[^"]*","Elapsed"'),
    ("go", START, r"=== RUN |--- (?:PASS|SKIP): |(?:\$ )?go test "),
    ("pytest", RED, rf"(?:=+ )?(?:\d+ \w+, )*{_N} (?:failed|errors?)(?:, \d+ [a-z ]+)* in [\d.]+ ?s"),
    ("pytest", RED, r"(?:FAILED|ERROR) \S+\.py(?:::| - |$)|\S+\.py::\S+ (?:FAILED|ERROR)|=+ (?:FAILURES|ERRORS) =+$"),
    ("pytest", RED, r"!+ Interrupted: \d+ error|ImportError while loading conftest"),
    ("pytest", GREEN, rf"(?:=+ )?{_N} passed(?:, \d+ (?!failed|error)[a-z ]+)*(?: in [\d.]+ ?s|(?: =+)?$)"),
    ("pytest", EMPTY, r"(?:=+ )?(?:no tests ran|\d+ (?:skipped|deselected|warnings?)(?:, \d+ \w+)*) in [\d.]+ ?s"),
    ("pytest", START, r"=+ test session starts"),
    ("unittest", RED, r"FAILED \((?:failures|errors|unexpected|SKIP|skip)|(?:FAIL|ERROR): \w+ \([\w.]+\)"),
    ("unittest", EMPTY, r"Ran 0 tests|NO TESTS RAN"),
    ("unittest", GREEN, r"OK(?: \((?:skipped|expected failures|SKIP)=.*\))?$"),
    ("unittest", START, rf"Ran {_N} tests? in [\d.]+s"),
    ("unittest", RED, rf"=* ?tests finished: .*\b{_N} (?:failed|exceptions)"),
    ("unittest", GREEN, rf"=* ?tests finished: {_N} passed"),
    ("tox", RED, r"\S+: FAIL code \d|evaluation failed :\(|nox > Session \S+ failed"),
    ("cargo", RED, r"test result: FAILED|test \S+ \.\.\. FAILED|error: (?:test|doctest|test run|\d+ targets?) failed"),
    ("cargo", RED, rf"Summary \[.*\b{_N} (?:failed|timed out)|FAIL \[ *[\d.]+s\]|error: could not compile .*\btest\)"),
    ("cargo", GREEN, rf"Summary \[[ \d.s]+\] {_N} tests? run: {_N} passed"),
    ("cargo", PART, rf"test result: ok\. {_N} passed"),
    ("cargo", EMPTY, r"test result: ok\. 0 passed"),
    (
        "js",
        RED,
        rf"(?:Tests?|Test Suites|Test Files|Snapshots):? +(?:\d+ \w+(?:,| \|) )*{_N} failed|Errors +{_N} error",
    ),
    (
        "js",
        RED,
        rf"FAIL +(?:\S+ +)?\S+\.[cm]?[jt]sx?\b|\(fail\) |{_N} (?:fail|failing)$|(?:#|\u2139) (?:fail|cancelled) {_N}",
    ),
    ("js", RED, rf"FAILED \| \d+ passed|{_N} (?:tests? )?failed$|✖ +\d+ of \d+ failed|Executed \d+ of .*\({_N} FAILED"),
    ("js", GREEN, rf"Tests:? +(?:\d+ (?:skipped|todo), )*{_N} passed|{_N} pass$|{_N} passing\b|(?:#|\u2139) pass {_N}"),
    (
        "js",
        GREEN,
        rf"ok \| {_N} passed|{_N} (?:tests? )?passed(?: \([\d.]+m?[sm]\))?$|✔ +All specs passed|TOTAL: {_N} SUCC",
    ),
    ("js", GREEN, r"0 fail$|(?:#|\u2139) fail 0$"),
    (
        "js",
        EMPTY,
        r"No tests? (?:files )?found|0 pass(?:ing\b|$)|(?:#|\u2139) tests 0|Tests:? +\d+ skipped(?:, \d+ total| \()",
    ),
    ("js", START, r"bun test v\d|RUN +v\d|PASS +\S+\.[cm]?[jt]sx?\b|Running \d+ tests? using"),
    # RSpec, Minitest, ExUnit, Jasmine, Bats and Busted count alike.
    (
        "",
        RED,
        rf"(?:\d+ \w+, )*\d+ (?:examples?|tests?|specs?|assertions?), (?:\d+ \w+, )*{_N} (?:failure|error|invalid)",
    ),
    ("", EMPTY, r"0 (?:examples|tests|specs|runs), "),
    ("", GREEN, r"(?:\d+ \w+, )*\d+ (?:examples?|tests?|specs?|assertions?), 0 failures"),
    ("", RED, r"not ok \d+(?!\d|.*# (?i:todo|skip))|Result: FAIL|rspec \./\S+ # "),
    ("", GREEN, r"Result: PASS"),
    ("", PART, r"ok \d+ "),
    ("php", RED, rf"(?:FAILURES|ERRORS)!$|Tests: \d+, Assertions: .*(?:Failures|Errors): {_N}"),
    ("php", GREEN, rf"OK \({_N} tests?, |OK, but |Tests: +(?:\d+ \w+, )*{_N} passed"),
    ("jvm", RED, rf"Tests run: \d+, (?:Failures: {_N}|Failures: 0, Errors: {_N})|\d+ tests? completed, {_N} failed"),
    (
        "jvm",
        RED,
        r"\S.* > .* FAILED$|> Task \S*[tT]est\w* FAILED|Execution failed for task '\S*[tT]est|\*\*\* \d+ TESTS? FAI",
    ),
    ("jvm", GREEN, rf"Tests run: {_N}, Failures: 0, Errors: 0, Skipped: \d+$|Tests: succeeded {_N}, failed 0"),
    ("jvm", PART, rf"Tests run: {_N}, Failures: 0, Errors: 0|Passed: Total {_N}, Failed 0"),
    ("jvm", EMPTY, r"Tests run: 0,|No tests to run|Tests are skipped|> Task \S*:test NO-SOURCE"),
    ("jvm", START, r"> Task \S*:test\w*(?: UP-TO-DATE| FROM-CACHE)?$"),
    (
        "dotnet",
        RED,
        rf"Failed! +- |Test Run (?:Failed|Aborted)|Test summary: total: \d+, failed: {_N}|Test run summary: Fail",
    ),
    ("dotnet", GREEN, rf"Test summary: total: {_N}, failed: 0|Test run summary: Passed"),
    ("dotnet", PART, r"Passed! +- |Test Run Successful"),
    ("ctest", RED, rf"\d+% tests passed, {_N} tests? failed|The following tests FAILED|\[  FAILED  \]|Fail: +{_N}$"),
    ("ctest", RED, rf"(?:\[doctest\] )?test cases: .*\| +{_N} failed"),
    ("ctest", GREEN, rf"100% tests passed|\[  PASSED  \] {_N} test|Ok: +{_N}$|\[doctest\] Status: SUCCESS"),
    (
        "swift",
        RED,
        rf"Executed \d+ tests?, with (?:\d+ tests? skipped and )?{_N} failure|\*\* TEST (?:EXECUTE )?FAILED",
    ),
    ("swift", RED, r"\S+ +Test run with .* failed|Test (?:[Cc]ase|Suite) '.*' failed"),
    ("swift", GREEN, rf"\*\* TEST (?:EXECUTE )?SUCCEEDED|\S+ +Test run with {_N} .*passed"),
    ("swift", PART, rf"Executed {_N} tests?, with "),
    ("dart", RED, r"[\d:]+ \+\d+(?: ~\d+)? -\d+: "),
    ("dart", GREEN, r"[\d:]+ \+\d+(?: ~\d+)?: All (?:other )?tests passed"),
    ("zig", RED, rf"\d+ passed; \d+ skipped; {_N} failed|Build Summary: .* tests passed.*\b{_N} failed"),
    ("zig", GREEN, r"\d+ passed; \d+ skipped; 0 failed|Build Summary: (\d+)/\d+ steps succeeded; \d+/\d+ tests passed"),
    ("bazel", RED, r"Executed \d+ out of \d+ tests?: .*fail"),
    ("bazel", GREEN, r"Executed \d+ out of \d+ tests?: \d+ tests? pass"),
    # Steps of pre-commit and lefthook.
    ("", RED, r"[\w -]*(?i:\b(?:py|vi)?tests?\b|jest)[\w ()-]*\.{3,}Failed$|🥊 [\w:-]*tests?\b"),
    ("", GREEN, r"[\w -]*(?i:\b(?:py|vi)?tests?\b|jest)[\w ()-]*\.{3,}Passed$|✔\ufe0f? [\w:-]*tests? \([\d.]+ seconds"),
    # Proxies that condense output, and scripts that count for themselves.
    ("", RED, rf"(?:\S+ )?(?:[\w ]{{1,20}}: +)?\d+ (?:tests? )?passed[,;] {_N} failed|PASS \(\d+\) FAIL \({_N}\)"),
    ("", RED, rf"(?i:\W*(?:some|{_N}(?: of \d+)?) tests? failed\W*$|(?:total: \d+\W+)?passed: \d+\W+failed: {_N})"),
    ("", GREEN, rf"(?:\S+ )?(?:[\w ]{{1,20}}: +)?{_N} (?:tests? )?passed[,;] 0 failed|PASS \({_N}\) FAIL \(0\)"),
    ("", GREEN, rf"(?:✓ )?(?:Go test|Pytest|cargo test): {_N} passed(?!.*\b{_N} (?:fail|err))"),
    ("", GREEN, r"(?i:\W*all (?:\d+ )?tests (?:passed|successful))"),
    ("", EMPTY, r"No tests (?:were found|executed|ran)|No test (?:is available|matches)|There are no tests to run"),
)
# What task runners, monorepo tools, containers and `grep -n` put before each line.
_PREFIX = r"(?:\[[^\s\]]+\] +|[\w@/.-]+[: ][\w:-]+: +|[\w.-]+ +\| +|#\d+ [\d.]+ +|\d+[:-] *|[│┃|] +)??"
# Every line of the table has one of these, in some case.
_CUES = r"ok|pass|fail|test|error|succe|done |run |examples|specs|skipped|selected|warning|rspec| -\d|cancelled"
_MAX_LINE = 240


def find_reports(output: str) -> list[tuple[str, str]]:
    """Return the family and meaning of each line that a runner printed about its result, in order."""
    reports: list[tuple[str, str]] = []
    has_cue = re.compile(_CUES).search
    for line in output.split("\n"):
        line = line.strip()[:_MAX_LINE]
        if has_cue(line.lower()) and (found := _pattern().match(line)) and found.lastgroup:
            report = _LINES[int(found.lastgroup[1:])][:2]
            previous = reports[-1] if reports else None
            # Each of these is the second half of a summary, and means what the first half does.
            if report == ("unittest", GREEN) and line == "OK" and previous != ("unittest", START):
                continue
            if report == ("js", GREEN) and previous in (report, ("js", EMPTY)) and line.endswith(("0 fail", "fail 0")):
                continue
            reports.append(report)
    return reports


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile(_PREFIX + "(?:" + "|".join(f"(?P<n{at}>{line[2]})" for at, line in enumerate(_LINES)) + ")")
