import bz2
import gzip
import hashlib
import lzma
import os
import shutil
import time

import pytest
import zstandard
from msgspec.structs import replace

from headway.config.checks import FileCheck, JunitCheck
from headway.outcomes.checks.run import attempt, files_before
from headway.outcomes.context import CheckContext
from tests.outcomes.world import junit_report, moment_between_writes


@pytest.fixture
def context(tmp_path):
    return CheckContext(folder=tmp_path, began_at=time.time() - 60)


@pytest.mark.parametrize(
    ("content", "demands", "result"),
    [
        (b"Total: 3\n", {}, "passed"),
        (b"", {}, "failed"),
        (b" \r\n", {}, "failed"),
        pytest.param(bytes(3 << 20), {}, "failed", id="nul"),
        pytest.param(bytes(3 << 20) + b"x", {}, "passed", id="nul-then-content"),
        *(
            pytest.param(each.compress(b"\n"), {}, "failed", id=f"blank-{each.__name__}")
            for each in (gzip, bz2, lzma, zstandard)
        ),
        *(pytest.param(each.compress(b"x"), {}, "passed", id=each.__name__) for each in (gzip, bz2, lzma, zstandard)),
        pytest.param(gzip.compress(b"x" * 99)[:11], {}, "failed", id="cut-gzip"),
        pytest.param(bytes.fromhex("28b52ffd2400010000 99e9d851"), {}, "failed", id="empty-zstd"),
        pytest.param(b"\n" * 5000, {}, "failed", id="blank-lines"),
        ("cafe\u0301".encode(), {"contains": ("caf\u00e9",)}, "passed"),
        (b"", {"allow_empty": True}, "passed"),
        (b"Total: 3\n", {"contains": ("Total", "3")}, "passed"),
        (b"Total: 3\n", {"contains": ("Total", "4")}, "failed"),
        ("\ufeffSumma\r\nkäll".encode(), {"contains": ("Summa\nkäll",)}, "passed"),
        ("Total".encode("utf-16"), {"contains": ("Total",)}, "inconclusive"),
        pytest.param(b"x" * (2**20 - 2) + b"Total", {"contains": ("Total",)}, "passed", id="across-chunks"),
        (b"abc", {"sha256": hashlib.sha256(b"abc").hexdigest().upper()}, "passed"),
        (b"abd", {"sha256": hashlib.sha256(b"abc").hexdigest()}, "failed"),
        (b'\xef\xbb\xbf{"a": 1}', {"valid_json": True}, "passed"),
        (b'{"a": 1', {"valid_json": True}, "failed"),
        (b'{"a": NaN}', {"valid_json": True}, "failed"),
    ],
)
def test_content(context, content, demands, result):
    (context.folder / "out [1].txt").write_bytes(content)
    assert attempt(FileCheck(path="out [1].txt", **demands), context).result == result


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize(("content", "result"), [("", "failed"), ("Total", "passed")])
def test_archive_must_hold_something(context, format, content, result):
    (context.folder / "data/sub").mkdir(parents=True)
    (context.folder / "data/sub/report").write_text(content)
    archive = shutil.make_archive(str(context.folder / "out"), format, context.folder / "data")
    assert attempt(FileCheck(path=archive), context).result == result


def test_absent_file_fails_but_absent_folder_is_inconclusive(context):
    check = FileCheck(path="out/report.md")
    assert attempt(check, context).result == "failed"
    assert attempt(check, replace(context, folder=context.folder / "deleted")).result == "inconclusive"
    assert attempt(check, replace(context, folder=None)).result == "inconclusive"


def test_pipe_is_not_opened(context):
    os.mkfifo(context.folder / "out")
    assert attempt(FileCheck(path="out"), context).detail == "its path names a pipe or a device, not a file"


def test_yesterdays_report_does_not_pass(context):
    (context.folder / "out").write_text("old")
    later = replace(context, began_at=moment_between_writes())
    assert attempt(FileCheck(path="out"), later).detail == "the file has not changed during this run"
    assert attempt(FileCheck(path="out", changed=False), later).result == "passed"
    (context.folder / "out").write_text("old")
    assert attempt(FileCheck(path="out"), later).result == "passed"


def test_old_file_dated_tomorrow_does_not_pass(context):
    (context.folder / "out").write_text("old")
    os.utime(context.folder / "out", (time.time() + 86400.5,) * 2)
    later = replace(context, began_at=moment_between_writes())
    assert attempt(FileCheck(path="out"), later).result == "failed"
    (context.folder / "out").chmod(0o600)
    assert attempt(FileCheck(path="out"), later).result == "inconclusive"


def test_download_that_keeps_its_date_passes_only_if_the_start_was_seen(context):
    check = FileCheck(path="out")
    watched = replace(context, before=files_before([check], context))
    (context.folder / "out").write_text("fetched")
    os.utime(context.folder / "out", (1e9, 1e9))
    assert (attempt(check, watched).result, attempt(check, context).result) == ("passed", "inconclusive")


def test_file_written_an_instant_before_a_watched_start_does_not_pass(context):
    check = FileCheck(path="out")
    (context.folder / "out").write_text("old")
    assert attempt(check, replace(context, before=files_before([check], context))).result == "failed"


def test_one_file_must_meet_every_demand_of_a_pattern(context):
    check = FileCheck(path="report-*.md", contains=("Total",))
    (context.folder / "report-1.md").write_text("Total")
    later = replace(context, began_at=moment_between_writes())
    (context.folder / "report-2.md").write_text("Sorry")
    assert attempt(check, later).detail == "the file lacks the expected text"
    (context.folder / "report-3.md").write_text("Total")
    assert attempt(check, later).result == "passed"


@pytest.mark.parametrize(
    ("report", "result"),
    [
        (junit_report(passed=2, skipped=1), "passed"),
        (junit_report(passed=2, failures=1), "failed"),
        (junit_report(passed=2, errors=1), "failed"),
        (junit_report(skipped=3), "failed"),
        (junit_report(passed=1, failures=1).replace("<failure/>", '<skipped type="todo"/><failure/>'), "passed"),
        (junit_report(passed=1, failures=2).replace("<failure/>", '<skipped type="todo"/><failure/>', 1), "failed"),
        (junit_report(), "failed"),
        ('<testsuite errors="1"><testcase name="a"/></testsuite>', "failed"),
        ('<testsuite><error/><testcase name="a"/></testsuite>', "failed"),
        ("<testsuite><testcase/><testsuite><testcase><failure/></testcase></testsuite></testsuite>", "failed"),
        ('<testsuite xmlns="urn:x"><testcase/><testcase><failure/></testcase></testsuite>', "failed"),
        (junit_report(passed=2)[:-9], "inconclusive"),
        ("<html/>", "inconclusive"),
        ('<testsuite tests="1"><testcase name="a"/><testcase time="0.1"/></testsuite>', "inconclusive"),
        ('<testsuite><testcase name="a" status="failed"/></testsuite>', "failed"),
    ],
)
def test_junit_report(context, report, result):
    (context.folder / "tests.xml").write_text(report)
    assert attempt(JunitCheck(path="tests.xml"), context).result == result


def test_green_report_from_before_the_run_does_not_pass(context):
    (context.folder / "tests.xml").write_text(junit_report(passed=5))
    assert attempt(JunitCheck(path="tests.xml"), replace(context, began_at=moment_between_writes())).result == "failed"


def test_running_part_of_a_red_suite_does_not_pass(context):
    (context.folder / "a.xml").write_text(junit_report(failures=1))
    later = replace(context, began_at=moment_between_writes())
    (context.folder / "b.xml").write_text(junit_report(passed=1))
    assert attempt(JunitCheck(path="*.xml"), later).result == "inconclusive"


def test_deleting_tests_does_not_pass_a_stated_minimum(context):
    (context.folder / "tests.xml").write_text(junit_report(passed=2))
    assert attempt(JunitCheck(path="tests.xml", min_tests=3), context).detail == "2 tests ran, and at least 3 must"
