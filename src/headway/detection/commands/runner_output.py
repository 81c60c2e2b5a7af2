"""Find the lines in which test runners report how a run went."""

import re
from functools import cache

RED = "red"
"""A test failed, or could not be loaded."""
GREEN = "green"
"""A summary that would have counted any failure."""
PART = "part"
"""Some tests passed. Failures would be on another line."""
EMPTY = "empty"
"""No test was found, in the run or in one package."""
START = "start"
"""Tests were running."""
ERROR = "error"
"""A task that is named for tests ended in an error."""

# A family (`-` for several), a meaning and a pattern, in which `<n>` is a number above zero. A pattern begins its
# line, so that prose and source code that quote one are not taken for it. The first match wins.
_TABLE = r"""
go       red    --- FAIL: |FAIL(?:$|\s+\S+\s+(?:[\d.]+s|\[(?:build|setup) failed\]))|panic: test timed out|=== FAIL:
go       red    \{.*"Action":"(?:build-)?fail"|DONE .*, <n> (?:failure|error)|FAIL! --
go       empty  ok\s+\S+\s.*\[no tests to run\]|\?\s+\S+\s+\[no test files\]|testing: warning: no tests|DONE 0 tests
go       green  DONE <n> tests?\b|SUCCESS! -- <n> Passed
go       part   ok\s+\S+\s+(?:[\d.]+s|\(cached\))|\{.*"Action":"pass","Package":"[^"]*","Elapsed"|PASS$
go       start  === RUN |--- (?:PASS|SKIP):
pytest   red    (?:=+ )?(?:\d+ \w+, )*<n> (?:failed|errors?)(?:, \d+ [a-z ]+)* in [\d.]+ ?s
pytest   red    (?:FAILED|ERROR) \S+\.py(?:::| - |$)|\S+\.py::\S+ (?:FAILED|ERROR)|=+ (?:FAILURES|ERRORS) =+$
pytest   red    !+ Interrupted: \d+ error|ImportError while loading conftest
pytest   green  (?:=+ )?<n> passed(?:, \d+ (?!failed|error)[a-z ]+)* in [\d.]+ ?s
pytest   empty  (?:=+ )?(?:no tests ran|\d+ (?:skipped|deselected|warnings?)(?:, \d+ \w+)*) in [\d.]+ ?s
pytest   start  =+ test session starts
unittest red    FAILED \((?:failures|errors|unexpected|SKIP|skip)|(?:FAIL|ERROR): \w+ \([\w.]+\)
unittest red    =* ?tests finished: .*\b<n> (?:failed|exceptions)
unittest empty  Ran 0 tests|NO TESTS RAN|Found 0 test\(s\)
unittest green  OK(?: \((?:skipped|expected failures|SKIP)=.*\))?$|=* ?tests finished: <n> passed
unittest start  Ran <n> tests? in [\d.]+s
cargo    red    test result: FAILED|test \S+ \.\.\. FAILED|error: (?:test|doctest|test run|\d+ targets?) failed
cargo    red    Summary \[.*\b<n> (?:failed|timed out)|FAIL \[ *[\d.]+s\]|error: could not compile .*\btest\)
cargo    green  Summary \[[ \d.s]+\] <n> tests? run: <n> passed
cargo    part   test result: ok\. <n> passed
cargo    empty  test result: ok\. 0 passed
js       red    (?:Tests?|Test Suites|Test Files|Snapshots):? +(?:\d+ \w+(?:,| \|) )*<n> failed|Errors  +<n> error
js       red    FAIL +(?:\S+ +)?\S+\.[cm]?[jt]sx?\b|\(fail\) |<n> (?:fail|failing)$|[#\u2139] (?:fail|cancelled) <n>
js       red    FAILED \| \d+ passed|<n> (?:tests? )?failed$|✖ +\d+ of \d+ failed|Executed \d+ of .*\(<n> FAILED
js       red    # Unhandled error between tests|✖ failing tests:|Failing: +<n>
js       green  Tests:? +(?:\d+ (?:skipped|todo), )*<n> passed|ok \| <n> passed|✔ +All specs passed|TOTAL: <n> SUCC
js       green  0 fail$|[#\u2139] fail 0$
js       part   <n> pass$|<n> passing\b|[#\u2139] pass <n>|<n> (?:tests? )?passed(?: \([\d.]+m?[smh]\))?$
js       part   Test (?:Suites:|Files) +(?:\d+ skipped, )?<n> passed
js       empty  No tests? (?:files )?found|0 pass(?:ing\b|$)|Tests:? +\d+ skipped(?:, \d+ total| \()|[#\u2139] pass 0
js       start  bun test v\d|RUN +v\d|PASS +\S+\.[cm]?[jt]sx?\b|Running \d+ tests? using
php      red    (?:FAILURES|ERRORS)!$|Tests: \d+, Assertions: .*(?:Failures|Errors): <n>
php      green  OK \(<n> tests?, |OK, but |Tests: +(?:\d+ \w+, )*<n> passed
jvm      red    Tests run: \d+, (?:Failures: <n>|Failures: 0, Errors: <n>)|\d+ tests? completed, <n> failed
jvm      red    \S.* > .* FAILED$|> Task \S*[tT]est\w* FAILED|Execution failed for task '\S*[tT]est
jvm      red    \*\*\* \d+ TESTS? FAILED|Tests: succeeded \d+, failed <n>|(?:Failed|Error): Total \d+,
jvm      green  Tests run: <n>, Failures: 0, Errors: 0, Skipped: \d+$|Tests: succeeded <n>, failed 0
jvm      part   Tests run: <n>, Failures: 0, Errors: 0|Passed: Total <n>, Failed 0
jvm      empty  Tests run: 0,|No tests to run|Tests are skipped|> Task \S*:test NO-SOURCE
jvm      start  > Task \S*:test(?!Classes)\w*(?: UP-TO-DATE| FROM-CACHE)?$
dotnet   red    Failed! +- |Test Run (?:Failed|Aborted)|Test summary: total: \d+. failed: <n>|Test run summary: Fail
dotnet   green  Test summary: total: <n>. failed: 0|Test run summary: Passed
dotnet   part   Passed! +- |Test Run Successful
ctest    red    \d+% tests passed, <n> tests? failed|The following tests FAILED|\[  FAILED  \]|Fail: +<n>$
ctest    red    test cases: .*\| +<n> failed
ctest    green  100% tests passed|Fail: +0$|Status: SUCCESS!
ctest    part   \[  PASSED  \] <n> test
swift    red    Executed \d+ tests?, with (?:\d+ tests? skipped and )?<n> failure|\*\* TEST (?:EXECUTE )?FAILED
swift    red    \S+ +Test run with .* failed|Test (?:[Cc]ase|Suite) '.*' failed
swift    green  \*\* TEST (?:EXECUTE )?SUCCEEDED|\S+ +Test run with <n> .*passed
swift    part   Executed <n> tests?, with
dart     red    [\d:]+ \+\d+(?: ~\d+)? -\d+:
dart     green  [\d:]+ \+\d+(?: ~\d+)?: All (?:other )?tests passed
mix      red    Result: \d+/(?!0)\d+ passed|Failed: <n> (?:test|doctest|propert)
mix      green  Result: <n> passed(?!.*invalid)
zig      red    \d+ passed; \d+ skipped; <n> failed|Build Summary: .* tests passed.*\b<n> (?:failed|crashed|leaked)
zig      green  \d+ passed; \d+ skipped; 0 failed|Build Summary: \d+/\d+ steps succeeded; \d+/\d+ tests passed
bazel    red    Executed \d+ out of \d+ tests?: .*fail
bazel    green  Executed \d+ out of \d+ tests?: \d+ tests? pass
# RSpec, Minitest, ExUnit, Jasmine and Bats count alike. TAP follows.
-        red    (?:\d+ \w+, )*\d+ (?:example|test|spec|assertion)s?, (?:\d+ \w+, )*<n> (?:failure|error|invalid)
-        empty  0 (?:examples|tests|specs|runs),
-        green  (?:\d+ \w+, )*\d+ (?:example|test|spec|assertion)s?, 0 failures
-        red    not ok \d+(?!\d|.*# (?i:todo|skip))|Result: FAIL|rspec \./\S+ #
-        green  Result: PASS
tap      part   ok <n> (?!files? changed)
# Steps of pre-commit and lefthook.
-        red    [\w -]*(?i:\b(?:py|vi)?tests?\b|jest)[\w ()-]*\.{3,}Failed$|🥊 [\w:-]*tests?\b
-        green  [\w -]*(?i:\b(?:py|vi)?tests?\b|jest)[\w ()-]*\.{3,}Passed$|✔\ufe0f? [\w:-]*tests? \([\d.]+ seconds
# Proxies that condense output, and scripts that count for themselves.
-        red    (?:\S+ )?(?:[\w ]{1,20}: +)?\d+ (?:tests? )?passed[,;] <n> failed|PASS \(\d+\) FAIL \(<n>\)
-        red    (?i:\W*(?:some|<n>(?: of \d+)?) tests? failed\W*$|(?:total: \d+\W+)?passed: \d+\W+failed: <n>)
-        green  (?:\S+ )?(?:[\w ]{1,20}: +)?<n> (?:tests? )?passed[,;] 0 failed|PASS \(<n>\) FAIL \(0\)
-        green  (?:✓ )?(?:Go test|Pytest|cargo test): <n> passed(?!.*\b<n> (?:fail|err))
-        part   (?i:\W*all (?:\d+ )?tests (?:passed|successful))
-        green  (?i:(?:total: \d+\W+)?passed: <n>\W+failed: 0)
-        empty  No tests (?:were found|executed|ran)|No test (?:is available|matches)|There are no tests to run
# Make, mise, just, task, the package managers, tox and nox.
-        error  g?make(?:\[\d+\])?: \*\*\* \[.*test|\[test[\w:-]*\] ERROR task failed|error: Recipe `test
-        error  task: Failed to run task "test|error: script "test\S* exited|npm (?:ERR!|error) Lifecycle script `test
-        error  (?:ELIFECYCLE|npm ERR!)\s+Test failed|Failed: +\S+#test|py[\w.-]*: FAIL code|nox > Session test.* failed
"""
# What task runners, monorepo tools, containers and `grep -n` put before each line.
_PREFIX = r"(?:\[[^\s\]]+\] +|[\w@/.-]+[: ][\w:-]+: +|[\w.-]+ +\| +|#\d+ [\d.]+ +|\d+[:-] *|[│┃|] +)??"
# Each line that the table matches has one of these, in upper or lower case.
_CUES = r"ok|pass|fail|test|error|succe|run |examples|spec|skipped|selected|warning| -\d|cancelled"
_MAX_LINE = 240

Report = tuple[str, str]
"""A runner's family, and what its line means."""


def find_reports(output: str) -> list[Report]:
    """Return what each line that a runner printed about its result means, in order."""
    reports: list[Report] = []
    has_cue = re.compile(_CUES).search
    for line in output.split("\n"):
        line = line.strip()[:_MAX_LINE]
        if not has_cue(line.lower()):
            continue
        pattern, meanings = _compiled()
        if found := pattern.match(line):
            family, meaning = meanings[(found.lastindex or 0) - 1]
            previous = reports[-1] if reports else None
            # A bare word, or a count of no failures, means something only after the line that says tests ran.
            if found[found.lastindex or 0] in ("OK", "PASS") and previous != (family, START):
                continue
            if (family, meaning) != ("js", GREEN) or previous != ("js", EMPTY) or "passed" in line:
                reports.append((family, meaning))
    return reports


@cache
def _compiled() -> tuple[re.Pattern[str], list[Report]]:
    rows = [line.split(None, 2) for line in _TABLE.replace("<n>", r"[1-9]\d*").split("\n") if line[:1] not in "#"]
    pattern = re.compile(_PREFIX + "(?:" + "|".join(f"({row[2]})" for row in rows) + ")")
    return pattern, [(family.strip("-"), meaning) for family, meaning, _ in rows]
