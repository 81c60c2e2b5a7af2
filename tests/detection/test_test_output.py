import json

import pytest

from headway.detection.test_output import count_failing_tests

SUMMARIES = [
    ("F.\n=========== 1 failed, 4 passed, 2 warnings in 0.12s ===========\n", 1),
    ("2 failed, 1 passed, 1 error in 65.10s (0:01:05)", 3),
    ("..x\n2 passed, 1 xfailed in 0.01s\n", 0),
    ("1 error in 0.30s", 1),
    ("3 failed, 7 passed", 3),
    ("\x1b[31m\x1b[1m2 failed\x1b[0m, \x1b[32m1 passed\x1b[0m\x1b[31m in 0.02s\x1b[0m", 2),
    ("1 failed in 0.1s\nrunning again\n5 passed in 0.2s", 0),
    ("Ran 12 tests in 0.004s\n\nFAILED (failures=2, errors=1, expected failures=4)\n", 3),
    ("Ran 2 tests in 0.004s\n\nFAILED (unexpected successes=1)\n", 1),
    ("Ran 1 test in 0.000s\n\nOK (skipped=1)\nDestroying test database...", 0),
    ("Test Suites: 1 failed, 2 passed, 3 total\nTests:       4 failed, 9 passed, 13 total\nTime: 1 s", 4),
    ("Test Suites: 1 failed, 2 passed, 3 total\nTests:       9 passed, 9 total\n", 1),
    (" Test Files  1 failed (1)\n      Tests  2 failed | 3 passed (5)\n", 2),
    (" Test Files  1 passed (1)\n      Tests  3 passed (3)\n", 0),
    ("  8 passing (20ms)\n  1 pending\n  2 failing\n\n  1) cart", 2),
    ("--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/x (0.00s)\n--- FAIL: TestB (0.00s)\nFAIL\nFAIL\tshop\t0.1s", 2),
    ("FAIL\tshop [build failed]\nok  \tshop/db\t0.1s", 1),
    ("ok  \tshop\t(cached)", 0),
    ("test result: FAILED. 3 passed; 2 failed; 0 ignored\n\ntest result: ok. 0 passed; 0 failed; 0 ignored", 2),
    ("[ERROR] Tests run: 9, Failures: 2, Errors: 1, Skipped: 0\n[INFO] BUILD FAILURE", 3),
    ("12 tests completed, 3 failed", 3),
    ("Finished in 0.2 seconds\n7 examples, 1 failure, 2 pending", 1),
    ("5 runs, 9 assertions, 1 failures, 2 errors, 0 skips", 3),
    ("Tests: 5, Assertions: 9, Failures: 2.", 2),
    ("OK (5 tests, 9 assertions)", 0),
    ("Failed!  - Failed:     2, Passed:     8, Skipped:     0, Total:    10", 2),
    ("80% tests passed, 2 tests failed out of 10", 2),
    ("# tests 4\n# pass 3\n# fail 1\n", 1),
    ("5 passed in 0.2s\nTests:       4 failed, 9 passed, 13 total", 4),
]


@pytest.mark.parametrize(("output", "failing"), SUMMARIES)
def test_a_summary_gives_its_count_however_it_is_delivered(output, failing):
    result = {"stdout": output, "stderr": "", "interrupted": False}
    deliveries = [
        output,
        output.replace("\n", "\r\n"),
        "noise\n" * 100_000 + output,
        result,
        json.dumps(result),
        [{"type": "text", "text": output}],
    ]
    assert [count_failing_tests(delivery) for delivery in deliveries] == [failing] * len(deliveries)


@pytest.mark.parametrize(
    "output",
    [
        None,
        7,
        "",
        {"failed": 3},
        "The upload failed, and 2 failed before it in 3s",
        '    assert summary == "1 failed in 0.1s"',
        "Found 3 errors in 2 files",
        "3 errors",
        "no tests ran in 0.01s",
        "Ran 0 tests in 0.000s\n\nOK",
    ],
)
def test_other_output_is_not_a_test_run(output):
    assert count_failing_tests(output) is None
