import pytest

from headway.detection.commands import Action, patch_paths, path_kind, read_command


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("sed -i 's/a/b/' a.py b.py", ["a.py", "b.py"]),
        ("sed -i '' -e 's/a/b/' -e 's/c/d/' a.py", ["a.py"]),
        ("sed -n -i 1p a.py", ["a.py"]),
        ("perl -0pi -e 's/a/b/' a.py", ["a.py"]),
        ("cd src && cat > 'my file.yml' <<END\nrm b.py\nEND", ["src/my file.yml"]),
        ("name=a.py; echo x >> $name", ["a.py"]),
        ("printf x | tee -a .env >/dev/null", [".env"]),
        ("cp /tmp/a.py src/", ["src/a.py"]),
        ("git mv a.py b.py", ["b.py"]),
        ("git -C src checkout -- a.py", ["src/a.py"]),
        ("rm -f a.py", ["a.py"]),
        ("python - <<END\npath = Path('a.py')\npath.write_text('x')\nEND", ["a.py"]),
        ("node -e \"fs.writeFileSync('a.js', '')\"", ["a.js"]),
        (["apply_patch", "*** Begin Patch\n*** Update File: a.py\n*** End Patch"], ["a.py"]),
        ("pnpm add left-pad", ["package.json"]),
        ("grep -rl a . | xargs sed -i s/a/b/", []),
        ("find . -name '*.py' -exec sed -i s/a/b/ {} +", []),
        ("git apply fix.patch", []),
    ],
)
def test_edits(command, paths):
    [edit] = read_command(command, "/repo", "", True)
    assert (edit.kind, edit.result, edit.paths) == ("edit", "passed", tuple(f"/repo/{path}" for path in paths))


@pytest.mark.parametrize(
    "command",
    [
        "sed -n 1,5p a.py",
        "gofmt -w . && ruff format && npx prettier --write . && cargo fmt",
        "grep '>' a.py 2>/dev/null >&2",
        "make > build.json",
        "git diff | tee changes.json",
        "git apply --check fix.patch; git restore --staged a.py; git checkout main",
        "rm -rf build shop",
        "npm install; npm install -g tsx",
        "python -c \"print(open('a.py').read())\"",
        "perl -Ilib -e 'print 1' a.py",
        "docker exec api sed -i s/a/b/ a.py",
        "cd /tmp/trial && git apply fix.patch",
    ],
)
def test_what_is_no_edit(command):
    assert read_command(command, "/repo", "", True) == []


def test_an_edit_that_failed_or_may_not_have_run():
    assert read_command("sed -i s/a/b/ a.py", "/repo", "sed: no such file", False) == []
    assert read_command("grep -q a a.py && rm a.py; true", "/repo", "", True) == [
        Action("edit", "unclear", "/repo", ("/repo/a.py",))
    ]


def test_actions_keep_their_order():
    actions = read_command("sed -i s/a/b/ a.py && pytest; rm b.py", None, "1 failed in 0.1s", True)
    assert [(action.kind, action.result, action.paths) for action in actions] == [
        ("edit", "passed", ("a.py",)),
        ("test", "failed", ()),
        ("edit", "passed", ("b.py",)),
    ]


@pytest.mark.parametrize(
    ("path", "workspace", "kind"),
    [
        ("/repo/src/a.py", "/repo", "code"),
        ("/repo/docs/build.sh", "/repo", "code"),
        ("/repo/requirements-dev.txt", "/repo", "code"),
        ("/repo/CMakeLists.txt", "/repo", "code"),
        ("/repo/testdata/input.md", "/repo", "code"),
        ("/repo/.claude/worktrees/tax/a.py", "/repo", "code"),
        ("/tmp/repo/a.py", "/tmp/repo", "code"),
        ("/private/tmp/repo/a.py", "/tmp/repo", "code"),
        ("C:\\repo\\a.py", "C:\\repo", "code"),
        ("/repo/README.md", "/repo", "docs"),
        ("LICENSE", None, "docs"),
        ("/repo/docs/flow.png", "/repo", "docs"),
        ("/tmp/repo2/a.py", "/tmp/repo", "scratch"),
        ("/tmp/a.py", "/", "scratch"),
        ("/var/folders/ab/T/a.py", None, "scratch"),
        ("/home/me/.claude/plans/tax.md", "/repo", "scratch"),
        ("/repo/.git/index.lock", "/repo", "scratch"),
        ("/repo/run.log", "/repo", "scratch"),
    ],
)
def test_path_kind(path, workspace, kind):
    assert path_kind(path, workspace) == kind


def test_patch_paths():
    envelope = "*** Begin Patch\r\n*** Add File: a b.py\r\n+x\r\n*** Update File: c.py\r\n*** Move to: d.py\r\n"
    assert patch_paths(envelope) == ["a b.py", "c.py", "d.py"]
    diff = "--- a/a.py\t2020\n+++ b/a.py\t2020\n@@\n--- a comment\n x\n--- a/gone.py\n+++ /dev/null\n"
    assert patch_paths(diff) == ["a.py", "gone.py"]
