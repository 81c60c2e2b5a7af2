import pytest

from headway.detection.commands import Action, read_command

COMMITTED = "[fix/tax 1a2b3c4] Round the tax\n 1 file changed, 2 insertions(+)"
PUSHED = "To example.com:shop.git\n   1a2b3c4..5d6e7f8  main -> main"
REJECTED = "To example.com:shop.git\n ! [rejected]        main -> main (fetch first)\nerror: failed to push some refs"


def did(command, output="", code=0):
    return [f"{action.kind} {action.result}" for action in read_command(command, "/repo", output, code == 0, code)]


def test_a_commit_names_its_folder_and_branch():
    command = "cd ../trees && git -C tax commit -m \"$(cat <<'END'\nDon't round (twice); git push\nEND\n)\""
    assert read_command(command, "/repo", COMMITTED, True) == [
        Action("commit", "passed", "/trees/tax", branch="fix/tax")
    ]


@pytest.mark.parametrize(
    ("command", "output", "code", "expected"),
    [
        ("git commit -am x && git status", f"{COMMITTED}\nnothing to commit", 0, ["commit passed"]),
        ("git commit -am x | tail", "nothing to commit, working tree clean", 0, ["commit failed"]),
        ("git add . && git commit -m x", "the hook says no", 1, ["commit failed"]),
        ("git commit -qm 'Round it'; git log --oneline", "1a2b3c4 Round it", 0, ["commit passed"]),
        ("git commit -qm 'Round it'; git log --oneline", "1a2b3c4 Older work", 0, ["commit unclear"]),
        ("git commit -qm x; git status", "nothing to commit, working tree clean", 0, ["commit unclear"]),
        ("git commit -qm x && git push", "fatal: no upstream", 128, ["commit unclear", "push failed"]),
        ("git commit -m x && git push", f"{COMMITTED}\n{REJECTED}", 1, ["commit passed", "push failed"]),
        ("rtk git commit -m x", "FAILED: git commit", 0, ["commit failed"]),
        ("git cherry-pick 9f8e7d6", COMMITTED, 0, ["commit passed"]),
        ("git merge topic", "Updating 1a2b3c4..5d6e7f8\nFast-forward", 0, []),
        ("git push 2>&1 | tail -3", PUSHED, 0, ["push passed"]),
        ("git push 2>&1 | tail -3", REJECTED, 0, ["push failed"]),
        ("git fetch; git push | tail", f"From x\n   1a2b3c4..5d6e7f8  a -> origin/a\n{REJECTED}", 0, ["push failed"]),
        ("git push && gh pr create", f"{PUSHED}\nno such label", 1, ["push passed"]),
        ("git push --dry-run; git commit --dry-run; git push origin --delete old; git stash push", PUSHED, 0, []),
        ('cd "$(mktemp -d)" && git init && git commit --allow-empty -m x', COMMITTED, 0, []),
        ("git init /tmp/trial && git -C /tmp/trial commit -m x", COMMITTED, 0, []),
        ("cd /tmp/tree && git commit -m x", COMMITTED, 0, ["commit unclear"]),
        ("cd /tmp/tree && git commit -m x && git push", f"{COMMITTED}\n{PUSHED}", 0, ["commit passed", "push passed"]),
    ],
)
def test_commits_and_pushes(command, output, code, expected):
    assert did(command, output, code) == expected


@pytest.mark.parametrize(
    ("command", "output", "code", "expected"),
    [
        ("git commit -m x", f"3 passed in 0.1s\n{COMMITTED}", 0, ["test passed", "commit passed"]),
        ("git commit -m x", "ruff.......Passed\npytest.......Failed", 1, ["test failed", "commit failed"]),
        ("git commit -m x", "ruff.......Failed", 1, ["commit failed"]),
        ("git commit -m x", " RUN  v3.0.0 /repo", 1, ["test unclear", "commit failed"]),
        ("git push", f"ok  \tshop\t0.1s\n{PUSHED}", 0, ["test passed", "push passed"]),
        ("git commit -m x", "[main 1a2b3c4] 2 failed in 3s no more", 0, ["commit passed"]),
        ("git push && gh run view --log", f"{PUSHED}\n1 failed in 0.1s", 0, ["push passed"]),
    ],
)
def test_tests_in_hooks(command, output, code, expected):
    assert did(command, output, code) == expected


def test_a_declined_call_did_nothing():
    assert read_command("git push", "/repo", "The user doesn't want to proceed.", False) == []
