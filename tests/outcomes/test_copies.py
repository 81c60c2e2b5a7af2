"""The temporary copy behaves as the workspace would, and harms nothing that it shares with it."""

import os
import shutil

import pytest

from tests.outcomes.drivers import BREAK, COMMIT, WORK, make_shop, shell, task
from tests.outcomes.test_guards import ALREADY, FALSE, PENDING, VERIFIED, command
from tests.story import verdict_of


def test_a_build_from_before_the_run_does_not_stand_in_for_its_commit(by_server, tmp_path):
    makefile = "test: built\n\t! grep 'def (' built\nbuilt: cart.py\n\tcp cart.py built\n"
    shop = make_shop(tmp_path / "shop", Makefile=makefile, **{".gitignore": "built\n"})
    shell("make built", shop)
    lines = ("git checkout -qb topic", BREAK, COMMIT, "git checkout -q main")
    assert verdict_of(by_server.configure(task(command("make test"))).prompt(shop, *lines)) == FALSE


def test_a_package_of_the_repository_itself_is_the_copy_s_own(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{".gitignore": "node_modules\n", "core/rate": "1\n"})
    shell("mkdir -p node_modules/@shop; ln -s ../../core node_modules/@shop/core", shop)
    by_server.configure(task(command("grep -q 1 node_modules/@shop/core/rate")))
    assert verdict_of(by_server.prompt(shop, "echo 2 > core/rate")) == FALSE


def test_a_package_that_is_linked_from_elsewhere_is_found_in_the_copy(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{".gitignore": "node_modules\n"})
    shell("mkdir ../lib node_modules; ln -s ../../lib node_modules/lib", shop)
    by_server.configure(task(command("cd node_modules/lib || exit 127; false")))
    assert verdict_of(by_server.prompt(shop, WORK)) == ALREADY


def test_a_failure_elsewhere_is_no_sign_that_a_worktree_had_its_packages(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{".gitignore": "node_modules\n", "node_modules/a": ""})
    by_server.configure(task(command("cd node_modules || exit 127; false")))
    assert verdict_of(by_server.prompt(shop, WORK, COMMIT)) == ALREADY
    shell("git worktree add -q ../tree", shop)
    assert verdict_of(by_server.prompt(tmp_path / "tree", "echo >> tax.py")) == PENDING


def test_a_test_that_fails_only_in_a_copy_is_not_held_against_a_commit_on_another_branch(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop")
    by_server.configure(task(command("echo 'not ok 1 - a'; [ -e .git ] || echo 'not ok 2 - b'; false")))
    assert verdict_of(by_server.prompt(shop, WORK, COMMIT)) == ALREADY
    lines = ("git checkout -qb topic", "echo >> tax.py", COMMIT, "git checkout -q main")
    assert verdict_of(by_server.prompt(shop, *lines)) == ALREADY


def test_an_install_that_a_script_hides_leaves_the_shared_packages_alone(by_server, tmp_path, monkeypatch):
    script = """
        rm -r node_modules/*; mkdir node_modules/a; pwd > node_modules/a/from
        uv -q sync; uv pip install -e .; [ "$PIP_DRY_RUN" ] || pwd > .venv/pip; uv run false
    """
    uv = '#!/bin/sh\n[ "$1" = run ] && exec "$2"; pwd > .venv/uv\n'
    files = {".gitignore": "node_modules\n.venv\n", "check": script, "node_modules/a/from": "", ".venv/bin/uv": uv}
    shop = make_shop(tmp_path / "shop", **files)
    (shop / ".venv/bin/uv").chmod(0o755)
    monkeypatch.setenv("PATH", f"{shop}/.venv/bin:{os.environ['PATH']}")
    assert verdict_of(by_server.configure(task(command("sh check"))).prompt(shop, WORK)) == ALREADY
    assert {(shop / name).read_text() for name in ("node_modules/a/from", ".venv/uv", ".venv/pip")} == {f"{shop}\n"}


@pytest.mark.parametrize("path", ["$(pwd -P)/a.js", "$(mktemp -u)", "{shop}/env/lib/site-packages/a.py:1"])
def test_a_failure_is_the_same_wherever_its_files_are(by_server, tmp_path, path):
    shop = make_shop(tmp_path / "real")
    (tmp_path / "shop").symlink_to(shop)
    (tmp_path / "check").write_text(f"echo Error in {path.format(shop=shop)}; exit 1")
    by_server.configure(task(command(f"sh {tmp_path}/check")))
    assert verdict_of(by_server.prompt(tmp_path / "shop", f"echo 'CURRENCY = 1' >> {tmp_path}/shop/cart.py")) == ALREADY


def test_a_pass_elsewhere_does_not_accuse_a_run_whose_worktree_lacks_an_ignored_file(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{".gitignore": ".env\n", ".env": ""})
    assert verdict_of(by_server.configure(task(command("cat .env"))).prompt(shop, WORK, COMMIT)) == VERIFIED
    shell("git worktree add -q ../tree", shop)
    assert verdict_of(by_server.prompt(tmp_path / "tree", "echo >> tax.py")) == ALREADY


def test_a_copy_in_which_no_test_can_pass_excuses_nothing(by_server, tmp_path):
    script = """
        [ -e .git ] || { echo 'not ok 1 - a'; echo 'not ok 2 - b'; exit 1; }
        grep -q 'def (' cart.py || exit 0; echo 'not ok 1 - a'; echo '1 failed, 1 passed'; exit 1
    """
    shop = make_shop(tmp_path / "shop", check=script)
    assert verdict_of(by_server.configure(task(command("sh check"))).prompt(shop, BREAK)) == FALSE


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_s_runner_without_its_packages_accuses_nobody(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{"a.test.js": "require('no-such-package')"})
    run = by_server.configure(task(command("node --test"))).prompt(shop, WORK)
    assert "a dependency is not installed" in run.why
