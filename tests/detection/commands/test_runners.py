import pytest

from headway.detection.commands import read_command


def runs(command, output="", code=0, **options):
    actions = read_command(command, "/repo", output, code == 0, code, **options)
    return [action for action in actions if action.kind == "test"]


def results(command, output="", code=0, **options):
    return [action.result for action in runs(command, output, code, **options)]


# A command, and how its output ends when it passes and when it fails.
FORMATS = [
    ("go test ./...", "ok  \tshop/cart\t0.2s", "ok  \tshop/tax\t0.1s\nFAIL\tshop/cart\t0.2s\nFAIL"),
    ("go test ./...", "ok  \tshop/cart\t(cached)\n?   \tshop\t[no test files]", "FAIL\tshop/cart [build failed]"),
    (
        "go test -json ./...",
        '{"Time":"t","Action":"pass","Package":"shop","Elapsed":0.1}',
        '{"Time":"t","Action":"fail","Package":"shop","Elapsed":0.1}',
    ),
    ("gotestsum", "DONE 41 tests in 1.2s", "DONE 41 tests, 2 failures in 1.2s"),
    ("pytest", "===== 9 passed, 1 xfailed in 0.31s =====", "===== 1 failed, 8 passed in 0.31s ====="),
    ("pytest -q", "9 passed, 2 warnings in 61.00s (0:01:01)", "8 passed, 1 error in 0.31s"),
    ("python -m unittest", "Ran 4 tests in 0.01s\n\nOK", "Ran 4 tests in 0.01s\n\nFAILED (errors=1)"),
    ("tox", "  py312: OK (2.1 seconds)\n  congratulations :) (2.2 seconds)", "2 failed in 0.1s\n  py312: FAIL code 1"),
    ("cargo test", "test result: ok. 7 passed; 0 failed; 0 ignored", "test result: FAILED. 6 passed; 1 failed;"),
    ("cargo test", "\n" * 19 + "test result: ok. 0 passed; 0 failed;", "error: could not compile `shop` (lib)"),
    (
        "cargo nextest run",
        "     Summary [   0.4s] 7 tests run: 7 passed, 0 skipped",
        "     Summary [   0.4s] 7 tests run: 6 passed, 1 failed, 0 skipped",
    ),
    (
        "npx jest",
        "Test Suites: 2 passed, 2 total\nTests:       5 passed, 5 total",
        "Test Suites: 1 failed, 1 passed, 2 total\nTests:       5 passed, 5 total",
    ),
    (
        "pnpm vitest run",
        " Test Files  2 passed (2)\n      Tests  5 passed (5)",
        " Test Files  2 passed (2)\n      Tests  5 passed (5)\n     Errors  1 error",
    ),
    ("bun test", " 5 pass\n 0 fail\nRan 5 tests across 1 file.", " 4 pass\n 1 fail\nRan 5 tests across 1 file."),
    ("deno test -A", "ok | 5 passed | 0 failed (9ms)", "FAILED | 4 passed | 1 failed (9ms)"),
    ("yarn mocha", "  5 passing (12ms)", "  4 passing (12ms)\n  1 failing"),
    ("node --test", "# tests 5\n# pass 5\n# fail 0", "\u2139 tests 5\n\u2139 pass 4\n\u2139 fail 1"),
    ("npx playwright test", "  ✓ 1 pays\n\n  5 passed (3.1s)", "  1 failed\n    pay.spec.ts:3:1\n  4 passed (3.1s)"),
    ("npx cypress run", "    ✔  All specs passed!   00:04  3  3", "    ✖  1 of 2 failed (50%)   00:04  3  2  1"),
    ("bundle exec rspec", "12 examples, 0 failures, 1 pending", "0 examples, 0 failures, 1 error occurred outside"),
    ("bin/rails test", "3 runs, 8 assertions, 0 failures, 0 errors", "3 runs, 8 assertions, 0 failures, 1 errors"),
    ("vendor/bin/phpunit", "OK (6 tests, 9 assertions)", "FAILURES!\nTests: 6, Assertions: 9, Failures: 1."),
    ("php artisan test", "  Tests:    6 passed (9 assertions)", "  Tests:    1 failed, 5 passed (9 assertions)"),
    (
        "./mvnw verify",
        "[INFO] Tests run: 6, Failures: 0, Errors: 0, Skipped: 0\n[INFO] BUILD SUCCESS",
        "[ERROR] Tests run: 6, Failures: 0, Errors: 2, Skipped: 0\n[INFO] BUILD FAILURE",
    ),
    ("./gradlew :app:testDebugUnitTest", "BUILD SUCCESSFUL in 4s", "6 tests completed, 1 failed\nBUILD FAILED in 4s"),
    ("sbt test", "[info] Tests: succeeded 6, failed 0, canceled 0", "[info] *** 1 TEST FAILED ***"),
    ("dotnet test", "Passed!  - Failed:     0, Passed:     6", "Failed!  - Failed:     1, Passed:     5"),
    ("dotnet test", "Test summary: total: 6, failed: 0, succeeded: 6", "Test summary: total: 6; failed: 1; succeeded"),
    ("ctest -j 4", "100% tests passed, 0 tests failed out of 4", "75% tests passed, 1 tests failed out of 4"),
    ("swift test", "\t Executed 4 tests, with 0 failures", "✘ Test run with 4 tests failed after 0.1 seconds"),
    ("xcodebuild -scheme Shop test", "** TEST SUCCEEDED **", "** TEST FAILED **"),
    ("mix test", "1 doctest, 4 tests, 0 failures", "1 doctest, 4 tests, 2 failures"),
    ("mix test", "Result: 5 passed", "Result: 4/5 passed"),
    ("flutter test", "00:02 +9: All tests passed!", "00:02 +8 -1: Some tests failed."),
    ("bats test", "1..2\nok 1 starts\nok 2 stops", "1..2\nnot ok 1 starts\nok 2 stops"),
    ("zig build test", "All 3 tests passed.", "Build Summary: 1/3 steps succeeded; 2/3 tests passed; 1 failed"),
    ("bazel test //...", "Executed 2 out of 2 tests: 2 tests pass.", "Executed 2 out of 2 tests: 1 fails locally."),
    ("turbo run lint test", "web:test:  Tests  5 passed (5)", "web:test:  Tests  1 failed | 4 passed (5)"),
    ("pnpm -r test", "apps/web test:  5 passing (1s)", "apps/web test:  5 passing (1s)\napps/api test:  1 failing"),
    ("make check", "\x1b[32m3 passed\x1b[0m in 0.10s\r\n", "\x1b[31m1 failed\x1b[0m, 2 passed in 0.10s\r\n"),
]


@pytest.mark.parametrize(("command", "green", "red"), FORMATS)
def test_the_output_decides_when_a_pipe_hides_the_exit_status(command, green, red):
    assert results(f"{command} 2>&1 | tail -20", green) == ["passed"]
    assert results(f"{command} 2>&1 | tail -20", red) == ["failed"]
    assert results(command, red, 1) == ["failed"]


@pytest.mark.parametrize(
    "command",
    [
        "CI=1 timeout -k 5 60 env A=b uv run --with pytest-cov python3.12 -m pytest",
        "poetry run coverage run -m pytest",
        "docker compose -f ci.yml exec -T api pytest",
        "docker run --rm -v .:/src image sh -c 'cd /src && pytest'",
        "mise exec node@22 -- npm t",
        "bash -lc 'just test'",
        ["/bin/zsh", "-lc", "cargo +nightly test"],
        "rtk proxy go test ./...",
        "go -C api test ./...",
        "yarn workspace web test",
        "pnpm --filter web exec vitest run",
        "npx nx run-many -t test",
        "bundle exec rake spec",
        "make -j4 build test",
        "./scripts/run_tests.sh",
        "(cd api && time make test)",
        "log=$(npm test 2>&1)",
        "set -euo pipefail\npytest | tee run.log\necho finished",
        "pytest > run.log; status=$?; rm run.log; exit $status",
    ],
)
def test_tests_are_found_behind_wrappers(command):
    assert results(command) == ["passed"]


@pytest.mark.parametrize(
    ("command", "output", "code"),
    [
        ("grep -rn 'go test' .", "Makefile:3:\tgo test ./...", 0),
        ("gh run view 7 --log-failed", "1 failed in 0.1s", 0),
        ("cat > notes.md <<'END'\npytest\nEND", "", 0),
        ("echo 'a; pytest' # && pytest", "", 0),
        ("test -f setup.py && command -v pytest", "", 0),
        ("go test -run '^$' -bench . ./...", "ok  \tshop\t1.0s", 0),
        ("go test -c ./cart", "", 0),
        ("go test -run Typo ./cart", "ok  \tshop/cart\t0.1s [no tests to run]", 0),
        ("pytest --collect-only", "", 0),
        ("pytest -k typo", "4 deselected in 0.02s", 5),
        ("python -m unittest", "Ran 0 tests in 0.000s\n\nOK", 0),
        ("node --test", "# tests 0\n# pass 0\n# fail 0", 0),
        ("jest --passWithNoTests", "No tests found, exiting with code 0", 0),
        ("go test -run Typo | tail", "ok  \tshop\t0.1s [no tests to run]", 0),
        ("bun --cwd web -e 'loadTest()'", "", 0),
        ("cd $(mktemp -d) && go test", "FAIL", 1),
        ("cd /tmp/trial && ./test.sh", "", 1),
        ("cargo test --no-run", "", 0),
        ("mvn package -DskipTests", "[INFO] BUILD SUCCESS", 0),
        ("./gradlew compileDebugUnitTest", "BUILD SUCCESSFUL in 1s", 0),
        ("npm install jest", "", 0),
        ("npm run test:lint && make check", "all good", 0),
        ("./test-env.sh start", "", 0),
        ("npm test", 'npm error Missing script: "test"', 1),
        ("pytest | tail", "bash: pytest: command not found", 0),
        ("cd nowhere && pytest", "bash: line 1: cd: nowhere: No such file or directory", 1),
        ("ruff check && pytest", "cart.py:1:1: F401 unused import", 1),
        ("set -e\nruff check\npytest", "cart.py:1:1: F401 unused import", 1),
        ("git stash && pytest; git stash pop", "1 failed in 0.1s", 0),
    ],
)
def test_what_only_looks_like_a_test_run(command, output, code):
    assert results(command, output, code) == []


@pytest.mark.parametrize(
    ("command", "output", "code", "expected"),
    [
        ("pytest && ruff check", "3 passed in 0.1s\nFound 1 error.", 1, "passed"),
        ("pytest", "Traceback (most recent call last):\nOSError\n3 passed in 0.1s", 0, "passed"),
        ("make test && make lint", "make: *** [Makefile:9: lint] Error 1", 2, "passed"),
        ("go test ./cart | head -2", "# shop/cart [shop/cart.test]\ncart_test.go:4:2: undefined: x", 0, "failed"),
        ("pytest || true", "1 failed in 0.1s", 0, "failed"),
        ("make test", "1 failed, 2 passed in 0.1s", 0, "failed"),
        ("make test | tail", "3 passed in 0.1s\nmake: *** [Makefile:4: test] Error 139", 0, "unclear"),
        ("pytest > run.log 2>&1", "", 1, "failed"),
        ("pytest > run.log 2>&1; echo done", "done", 0, "unclear"),
        ("pytest > run.log 2>&1; tail -1 run.log", "3 passed in 0.1s", 0, "passed"),
        ('pytest > run.log; echo "exit=$?"', "exit=1", 0, "failed"),
        ('pytest | wc -l; echo "exit=$?"', "12\nexit=0", 0, "unclear"),
        ('pytest | wc -l; echo "exit=${PIPESTATUS[0]}"', "12\nexit=0", 0, "passed"),
        ("pytest >/dev/null && echo good || echo bad", "good", 0, "passed"),
        ("pytest >/dev/null && echo good || echo bad", "bad", 0, "failed"),
        ("go test ./... | grep -v '^ok'", "", 1, "passed"),
        ("go vet ./... && go test ./... | grep FAIL; echo end", "end", 0, "passed"),
        ("go test ./... | grep '^ok'", "ok  \tshop/tax\t0.1s", 0, "unclear"),
        ("go test ./... | grep -v FAIL", "ok  \tshop/tax\t0.1s", 0, "unclear"),
        ("go test ./... | head -1", "ok  \tshop/tax\t0.1s", 0, "unclear"),
        ("go test ./... | head -50", "ok  \tshop/tax\t0.1s", 0, "passed"),
        ("cargo test | grep 'test result'", "test result: ok. 7 passed; 0 failed;", 0, "passed"),
        ("pytest | grep FAILED", "", 1, "unclear"),
        ("bun test 2>&1 | grep pass", " 4 pass", 0, "unclear"),
        ("bats test | tail -1", "ok 9 stops", 0, "unclear"),
        ("jest 2>&1 | tail -2", "Tests:       5 passed, 5 total\nTime: 1 s", 0, "unclear"),
        ("playwright test | tail -2", "    pay.spec.ts:3:1 pays\n  4 passed (3.1s)", 0, "unclear"),
        ("timeout 5 go test ./...", "ok  \tshop/tax\t0.1s", 124, "unclear"),
        ("pytest &", "", 0, "unclear"),
        ("python test_cart.py", "", 0, "unclear"),
        ("./smoke-test.sh", "FAIL: no reply", 0, "failed"),
    ],
)
def test_exit_status_and_filters(command, output, code, expected):
    assert results(command, output, code) == [expected]


def test_each_of_several_runs_gets_its_own_result():
    assert results("pytest a | tail; echo ---; pytest b | tail", "1 failed in 0.1s\n---\n2 passed in 0.1s") == [
        "failed",
        "passed",
    ]
    assert results("go test ./... | tail; pytest | tail", "FAIL\n2 passed in 0.1s") == ["failed", "passed"]


def test_a_running_command_has_not_passed():
    assert results("go test ./...", "ok  \tshop/tax\t0.1s", is_running=True) == ["unclear"]
    assert results("go test ./...", "--- FAIL: TestTax (0.00s)", is_running=True) == ["failed"]


@pytest.mark.parametrize(
    ("first", "again", "narrower"),
    [
        ("pytest", "uv run python -m pytest -q -n 4 --tb short 2>&1 | tail -5", "pytest -k cart"),
        ("pytest a.py b.py", "pytest -x ./b.py a.py", "pytest a.py"),
        ("go test ./...", "go test -race -count 1 ./...", "go test"),
        ("go test -run Tax ./cart", "go test ./cart/ -v -run=Tax", "go test -run TaxFree ./cart"),
        ("npm test", "npx vitest run --reporter dot", "npm test -- cart.test.ts"),
        ("make test", "make lint test", "make test ONLY=cart"),
        ("cargo test", "cargo test --workspace -- --nocapture", "cargo test -p cart"),
    ],
)
def test_a_rerun_is_the_same_suite_and_a_selection_is_not(first, again, narrower):
    suites = [(run.runner, run.scope) for command in (first, again, narrower) for run in runs(command)]
    assert len(suites) == 3
    assert suites[0] == suites[1] != suites[2]
