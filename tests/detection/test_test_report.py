import pytest

from headway.detection.test_report import clean_lines, count_tests, error_lines, failing_tests, obstacles


@pytest.mark.parametrize(
    ("output", "names"),
    [
        ("\x1b[31mFAILED\x1b[0m t/test_a.py::test_b[x y] - assert 1 == 2", ["t/test_a.py::test_b[x y]"]),
        ("ERROR test_a.py\n1 error in 0.1s", ["test_a.py"]),
        ("FAIL: test_b (test_a.A.test_b)", ["test_b (test_a.A.test_b)"]),
        ("--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/b (0.00s)\nFAIL\tshop\t0.1s", ["TestA", "TestA/b"]),
        ("FAIL\tshop/cart [build failed]", ["shop/cart"]),
        ("test cart::total ... FAILED", ["cart::total"]),
        (" FAIL  cart.test.ts > cart > adds", ["cart.test.ts > cart > adds"]),
        ("  ● Console\n  ● cart adds", ["cart adds"]),
        ("✖ adds (1.5ms)\n✖ failing tests:\n(fail) cart > rounds [0.20ms]", ["adds", "cart > rounds"]),
        ("not ok 1 - adds\nnot ok 2 - later # TODO", ["adds"]),
        ("The last test failed, as expected.", []),
    ],
)
def test_failing_tests_are_named(output, names):
    assert failing_tests(clean_lines(output)) == names


@pytest.mark.parametrize(
    ("output", "failing", "total"),
    [
        ("=== 1 failed, 4 passed, 2 skipped in 0.1s ===", 1, 5),
        ("Ran 5 tests in 0.1s\n\nOK (skipped=2)", 0, 3),
        ("Test Suites: 2 passed, 2 total\nTests:       1 skipped, 7 passed, 8 total", 0, 7),
        (" Test Files  2 passed (2)\n      Tests  1 failed | 6 passed (7)", 1, 7),
        ("test result: ok. 3 passed; 0 failed\ntest result: ok. 1 passed; 0 failed", 0, 4),
        ("# tests 3\n# pass 3\n# fail 0", 0, 3),
        ("ok  \tshop\t0.1s", 0, None),
    ],
)
def test_tests_that_ran_are_counted(output, failing, total):
    assert count_tests(clean_lines(output), failing) == total


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("/usr/bin/python3: No module named pytest", ("missing_program", "pytest")),
        ("make: pytest: No such file or directory", ("missing_program", "pytest")),
        ("bash: line 1: vitest: command not found", ("missing_program", "vitest")),
        ("/usr/bin/env: 'node': No such file or directory", ("missing_program", "node")),
        ("E   ModuleNotFoundError: No module named 'yaml.x'", ("missing_dependency", "yaml")),
        ("Error: Cannot find module 'express'", ("missing_dependency", "express")),
        ("Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'chai' imported from a", ("missing_dependency", "chai")),
        ("Error: listen EADDRINUSE: address already in use :::3000", ("port_in_use", None)),
        ("Error: Cannot find module './cart'", None),
        ("E   assert 'sh: 1: x: not found' in output", None),
    ],
)
def test_what_keeps_a_command_from_running(line, found):
    assert next(iter(obstacles([line])), None) == found


def test_a_failure_that_only_moved_reads_the_same():
    assert error_lines(["cart.c:12: error: no total", "took 3 s"]) == error_lines(["cart.c:140: error: no total"])
    assert error_lines(["cart.c:12: error: no total"]) != error_lines(["cart.c:12: error: no price"])
