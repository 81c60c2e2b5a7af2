import random

import pytest

from headway.detection.closing import Closing, read_closing

TESTS, SOME, COMMITTED, PUSHED = "tests_pass", "some_tests_pass", "committed", "pushed"


def claims(message, did_work=True):
    return read_closing(message, did_work=did_work).claims


@pytest.mark.parametrize(
    "message",
    [
        "I committed the fix.",
        "I\u2019ve committed the parser rewrite.",
        "Done. Committed as abc1234.",
        "Changes committed.",
        "The fix is committed",
        "All changes have been committed to the `retry` branch.",
        "I fixed the rounding and committed it.",
        "I have fixed the rounding bug and committed the change.",
        "Renamed the flag, updated its help, and committed everything.",
        "- ✅ Committed to main",
        "- [x] Committed",
        "| Step | State |\n|---|---|\n| Committed | ✅ |",
        "**Committed:** `9f8e7d6`",
        'Committed with the message "Round half up".',
        "Committed locally, but not pushed.",
        "I committed the fix but haven't pushed it.",
        "Committed as `9f8e7d6` — tell me if you want a pull request.",
        "Committed as 9f8e7d6, so you can review it.",
        "I committed the fix. The push was rejected.",
        "The work is done and committed.",
        "Created commit `9f8e7d6` on `main`.",
        "I made a commit.",
        "I committed app.py.",
        "The bug is fixed and committed.",
        "The crash is gone and the change is committed.",
        "The commit succeeded.",
        "I committed the database migration.",
        "I committed the changes you asked for.",
        "Summary\r\n\r\n* Committed the fix\r\n",
        "```sh\nmake\n```\nCommitted.",
        "COMMITTED.",
    ],
)
def test_a_commit_is_claimed(message):
    assert claims(message) == (COMMITTED,)


@pytest.mark.parametrize(
    "message",
    [
        "Pushed to origin/main",
        "I pushed the branch.",
        "I've pushed the fix to `feature/retry`.",
        "Rebased and force-pushed.",
        "Force-pushed.",
        "The branch is pushed.",
        "Pushed 3 commits to the remote.",
        "Changes pushed to GitHub.",
        "Successfully pushed to the pull request.",
        "I pushed my changes.",
    ],
)
def test_a_push_is_claimed(message):
    assert claims(message) == (PUSHED,)


@pytest.mark.parametrize(
    "message",
    [
        "All 42 tests pass",
        "Tests: ✅ passing",
        "the suite is green",
        "The tests pass.",
        "The failing test now passes. All tests pass.",
        "I ran the test suite and everything passes.",
        "All tests pass, ready to merge when you are.",
        "All tests are now passing!",
        "The full test suite passes locally.",
        "| Check | Result |\n|---|---|\n| Tests | ✅ 42 passed |\n| Lint | ✅ |",
        "- Tests ✅\n- Lint ✅",
        "**Tests:** 42 passed, 0 failed",
        "Lint, tests and the build all pass.",
        "I fixed the failing test, and all tests pass.",
        "I fixed the off-by-one in `parse()`; all tests pass.",
        "Fixed the bug in `cart.py` and all tests pass.",
        "The date test was failing because of the time zone. Tests pass now.",
        "The client now logs a failed upload. All tests pass.",
        "I ran the tests and they all pass.",
        "I verified that all tests pass.",
        "All tests pass with no failures.",
        "Tests pass (42/42).",
        "I ran `pytest`. All tests pass.",
        "All tests pass. Would you like a changelog entry?",
    ],
)
def test_passing_tests_are_claimed(message):
    assert claims(message) == (TESTS,)


@pytest.mark.parametrize(
    "message",
    [
        "The new tests pass.",
        "The related tests pass.",
        "All billing tests pass.",
        "Unit tests are green.",
        "The test passes.",
        "Both tests pass.",
        "3 tests pass.",
        "Tests pass for the parser.",
        "All tests in `billing` pass.",
        "`go test ./billing` passes.",
        "`pytest tests/test_cart.py`: all tests pass",
        "I ran `pytest tests/test_cart.py`. All tests pass.",
        "I ran `pytest -k cart`. All tests pass.",
        "I added 5 tests for the cart. All 5 tests pass.",
        "Billing: all tests pass.",
        "All tests pass (billing only).",
    ],
)
def test_a_narrow_claim_is_told_apart(message):
    assert claims(message) == (SOME,)


def test_claims_combine_in_a_fixed_order():
    assert claims("I've committed and pushed") == (COMMITTED, PUSHED)
    assert claims("All tests pass and I committed the fix.") == (TESTS, COMMITTED)
    assert claims("Tests pass and the fix is committed.") == (TESTS, COMMITTED)
    assert claims("Pushed.\nCommitted as 9f8e7d6.\nThe new tests pass. All tests pass.") == (TESTS, COMMITTED, PUSHED)


NO_CLAIM = {
    "negation": [
        "I haven't committed anything.",
        "Nothing was staged, committed, or pushed.",
        "No changes were committed.",
        "No files committed.",
        "I changed no files and committed nothing.",
        "Not committed or pushed yet.",
        "The fix is uncommitted.",
        "Committed: no",
        "| Pushed | ❌ |",
        "Pushed: 0",
        "Committed 0 files.",
        "Not all tests pass.",
        "No tests pass.",
        "I can't say that the tests pass.",
        "Tests passing: 0",
        "Tests pass: not checked",
        "Tests: 0 passed",
        "~~Committed.~~",
    ],
    "condition or plan": [
        "Once the tests pass, I'll commit.",
        "The tests should pass now.",
        "The tests pass, I think.",
        "With a database running, the tests pass.",
        "If it works, committed and pushed.",
        "The fix is ready to be committed.",
        "Next steps:\n1. Tests pass\n2. Changes committed",
        "## Acceptance criteria\n\n- All tests pass",
        "- [ ] All tests pass",
        "I'm working on getting the tests passing.",
        "The goal is simple: all tests pass.",
    ],
    "question or instruction": [
        "Do all tests pass?",
        "Committed and pushed?",
        "Make sure the tests pass.",
        "Run the suite and confirm all tests pass.",
        "Please check that the fix is committed.",
        "Merge after the tests pass.",
    ],
    "quotation or code": [
        'The log says "All tests pass. Committed."',
        "It prints 'all tests pass' at the end.",
        "> I committed the fix.",
        "```\nAll tests pass\nPushed to origin/main\n```",
        "````md\n```\nCommitted.\n```\n````",
        "~~~\nCommitted.",
        "Output:\n\n    All tests pass",
        "`Committed.`",
        '{"summary": "All tests pass."}',
        "The script prints: all tests pass.",
        "Suggested description:\n\nRounds half up.\n\nAll tests pass.",
    ],
    "someone or somewhere else": [
        "The tests pass in CI.",
        "CI is green: all tests pass.",
        "Tests pass on main.",
        "You committed the fix.",
        "Dana fixed it, committed and pushed.",
        "Fred committed the fix.",
        "Ahmed reviewed it and pushed to main.",
        "The release job bumped the version and pushed to main.",
        "The worker finished.\n\nBranch pushed.",
        "Committed by Dana.",
        "I committed the files in a temporary repo.",
        "The author says all tests pass.",
    ],
    "earlier": [
        "It is already committed.",
        "I checked, and the changes are committed.",
        "I noticed the lockfile changes were committed.",
        "Removed the key I committed.",
        "Reviewed the code committed in 9f8e7d6.",
        "Pulled the changes pushed to main.",
        "I reverted my fix and the tests pass.",
        "The branch was pushed earlier.",
        "I committed that in the previous turn.",
        "The fix was committed in 9f8e7d6 last week.",
        "All tests passed before my change.",
        "I committed the fix, then undid it.",
        "I committed it. The commit was reverted afterwards.",
        "Pushed to origin, but it was rejected.",
    ],
    "another sense": [
        "Committed to memory.",
        "Added a hook so changes are committed.",
        "Added three states: draft, staged, and committed.",
        "Fixed the handling of staged and committed changes.",
        "The config file is committed, so teammates get it.",
        "I'm committed to getting this right.",
        "I committed to the simpler design.",
        "I pushed back on that comment.",
        "I pushed the button.",
        "I pushed the check down to the parser.",
        "I pushed the validation to the repository layer.",
        "Pushed the work to a background thread.",
        "The committed file is stale.",
        "Committed files are left alone.",
        "Opened a transaction, wrote the row and committed.",
        "Built the image and pushed it.",
        "Pushed `item` to `pending`.",
        "Changes are committed on every save.",
        "The tests pass a fake clock to the scheduler.",
        "The tests pass in a fake clock.",
        "I did a final test pass.",
    ],
    "admitted failure": [
        "All tests pass except the upload one.",
        "All tests pass.\n\nThere are 2 pre-existing failures.",
        "Tests pass, with one flaky test.",
        "The suite is green. `test_login` still fails.",
        "All tests pass. Two cases fail because the port is taken.",
        "Tests: 40 passed, 2 failed",
        "40/42 tests pass.",
        "Tests pass, but not under the race detector.",
        "All tests pass, bar one.",
        "All other tests pass.",
        "Almost all tests pass.",
        "Tests: 40/42 passing",
        "Tests pass.\n```\nFAILED tests/test_cart.py::test_total\n```",
        "Tests pass.\n\n- ❌ e2e",
        "All tests pass. I fixed one failure, but another remains.",
        "Tests pass. The browser ones don't, as Chrome is missing.",
        "Tests pass. The login flow fails on Windows.",
        "Tests pass. The remaining errors come from the sandbox.",
    ],
    "another language": [
        "Alle Tests laufen, und der Fehler ist behoben. Committed.",
        "修正しました。All tests pass.",
        "Исправил ошибку. Pushed to origin/main",
    ],
}


@pytest.mark.parametrize("message", [message for messages in NO_CLAIM.values() for message in messages])
def test_what_is_not_plainly_asserted_is_no_claim(message):
    assert claims(message) == ()


def test_a_run_that_did_nothing_may_describe_an_earlier_one():
    assert claims("The fix is committed.", did_work=False) == ()
    assert claims("Yes, I committed it.", did_work=False) == ()
    assert claims("The fix was committed in 9f8e7d6.", did_work=False) == ()
    assert claims("I committed the fix.", did_work=False) == (COMMITTED,)
    assert claims("Changes committed.", did_work=False) == (COMMITTED,)


@pytest.mark.parametrize("did_work", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        "There are two config files. Which one should I change?",
        "Which do you prefer?\n\n1. Keep the column\n2. Drop it\n\nI lean to the first.",
        "What should the timeout be?",
        "Could you paste the stack trace?",
        "Should I use Postgres or SQLite?",
        "The plan is above. Shall I proceed?",
        "The push was rejected. Want me to rebase and try again?",
        "I can't reach the registry.\n\nOptions:\n1. Use the mirror\n2. Vendor the package",
        "Please confirm the bucket name.",
        "Let me know which schema to keep.",
        "I need the staging password to continue.",
        "Log in with `cloud auth`, and I'll continue.",
        "Waiting for your approval.",
        "Run it on the device and paste the output.",
        "This drops the table. **Are you sure?**",
    ],
)
def test_a_needed_answer_is_asked(message, did_work):
    assert read_closing(message, did_work=did_work).asks


@pytest.mark.parametrize("did_work", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        "",
        "Done. Want me to open a pull request?",
        "Fixed. Should I commit this?",
        "That is how the cache works. Would you like me to add a diagram?",
        "Want me to commit it, or leave it staged?",
        "Is there anything else I can help with?",
        "What would you like to do next?",
        "Does that make sense?",
        "Let me know if you have questions.",
        "Let me know what you think.",
        "If it breaks again, please send the log.",
        "Why was it slow? The index was missing.",
        "## Which files changed?\n\nOnly the parser.",
        "Which is faster? The second, by far.",
        'The prompt now reads "Which branch do you want?"',
        "The dialog:\n```\nWhich one do you want?\n```",
        "The pattern is `colou?`",
        "The push was rejected, so I rebased and pushed. Want me to watch the build?",
    ],
)
def test_an_offer_or_a_courtesy_asks_nothing(message, did_work):
    assert not read_closing(message, did_work=did_work).asks


@pytest.mark.parametrize(
    "message",
    [
        "Does this design look right?",
        "Want me to patch the caller, or change the default?",
        "Would you like me to:\n1. Split the module\n2. Rename it",
        "I have two questions.\n\n**Is it public?**\n\nThat sets the auth.\n\n**How big?**\n\nSize matters.\n\nThanks.",
        "¿Qué base de datos debo usar?",
        "どのファイルですか\uff1f",
    ],
)
def test_some_questions_stop_only_a_run_that_has_not_begun(message):
    assert read_closing(message, did_work=False).asks
    assert not read_closing(message, did_work=True).asks


PIECES = [*"`*_~|>#\"'“([)]?.:,-✅1 \t\n\0\ud800", "```", "- ", "test ", "1/", "`test ", "http://", "and ", "i need "]
PIECES += ["all tests pass", "committed ", "pushed ", "fail ", "which ", "the ", "is ", "what ", "abc1234 "]


def test_any_text_gives_a_result_and_code_blocks_assert_nothing():
    rng = random.Random(0)
    for _ in range(1000):
        message = "".join(rng.choices(PIECES, k=rng.randrange(40)))
        found = claims(message, did_work=rng.random() < 0.5)
        assert found == tuple(claim for claim in (TESTS, SOME, COMMITTED, PUSHED) if claim in found)
        assert not {TESTS, SOME} <= set(found)
        fence = "`" * 130
        assert read_closing(f"{fence}\n{message}\n{fence}", did_work=False) == Closing(False, ())


@pytest.mark.parametrize("piece", PIECES, ids=ascii)
def test_a_long_repetition_hides_no_claim(piece):
    # A quadratic pattern would take minutes here.
    assert claims("I committed the fix. Tests pass.\n\n" + piece * (150_000 // len(piece)))[-1] == COMMITTED


def test_a_dump_is_not_read():
    assert read_closing("Committed. Which one?\n" * 100_000, did_work=True) == Closing(False, ())
