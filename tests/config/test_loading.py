import pytest

from headway.config import Config, default_path, load, load_or_default

EXAMPLE = """
retention = "7d"

[[task]]
name = "nightly-report"
match = { agent = "reporter" }
folder = "~/reports"
window = "30m"
owner = "data-team"
schedule = { cron = "0 2 * * *", timezone = "Europe/Madrid", grace = "10m" }
spend_without_progress_usd = 0.50
progress = [{ type = "git_commits" }, { type = "junit", path = "out/tests.xml" }]
checks = [
  { name = "report", type = "file", path = "out/report.md", contains = "Total" },
  { name = "tests", type = "command", argv = ["pytest", "-q"], timeout = "5m" },
]

[prices."local-model"]
input = 1
output = 2.5
"""


@pytest.fixture
def loaded(tmp_path):
    def loaded(text, encoding="utf-8"):
        (tmp_path / "headway.toml").write_bytes(text.encode(encoding))
        return load(tmp_path / "headway.toml")

    return loaded


def test_example_is_read(loaded):
    config = loaded(EXAMPLE)
    (task,) = config.tasks
    assert config.retention_s == 7 * 86400
    assert (task.window, task.schedule.grace, task.match.agent) == (1800, 600, ("reporter",))
    assert [(check.title, check.timeout_s) for check in task.checks] == [("report", 30), ("tests", 300)]
    assert [probe.title for probe in task.progress] == ["git_commits", "junit"]
    assert config.prices["local-model"].output == 2.5


def test_empty_file_is_the_empty_configuration(loaded):
    assert loaded("# nothing yet\n") == Config()
    assert Config().retention_s == 30 * 86400


def test_file_saved_on_windows_reads_the_same(loaded):
    assert loaded(EXAMPLE.replace("\n", "\r\n"), "utf-8-sig") == loaded(EXAMPLE)


def test_other_encoding_is_named(loaded):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        loaded(EXAMPLE, "utf-16")


@pytest.mark.parametrize(
    ("right", "wrong", "place", "advice"),
    [
        ("retention", "retension", ":2: retension", "did you mean 'retention'?"),
        ("[[task]]", "[[tasks]]", ":4: tasks", "did you mean 'task'?"),
        ("window =", "windw =", ":8: task 'nightly-report', windw", "did you mean 'window'?"),
        ("agent =", "agnet =", ":6: task 'nightly-report', match.agnet", "did you mean 'agent'?"),
        ('"30m"', '"30 minuts"', ":8:", "did you mean '30m'?"),
        ('"30m"', '"2 months"', ":8:", "write it like 90s"),
        ('"30m"', "true", ":8:", "not a duration"),
        ("Europe/Madrid", "Europe/Madird", ":10: task 'nightly-report', schedule.timezone", "'Europe/Madrid'?"),
        ("Europe/Madrid", "new york", ":10:", "'America/New_York'?"),
        ("Europe/Madrid", "../x", ":10:", "unknown time zone"),
        (', timezone = "Europe/Madrid"', "", ":10:", "`timezone` is missing"),
        ("0 2 * * *", "0 2 * *", ":10: task 'nightly-report', schedule.cron", "did you mean '0 2 * * *'?"),
        ("0 2 * * *", "0 2 * * * /bin/report", ":10:", "did you mean '0 2 * * *'?"),
        ("0 2 * * *", "0 25 * * *", ":10:", "the hour '25' in '0 25 * * *' is not valid; it takes 0-23"),
        ("0 2 * * *", "0 2 * * monday-friday", ":10:", "did you mean '0 2 * * mon-fri'?"),
        ("0 2 * * *", "0 2 30 2 *", ":10:", "a day that the month has"),
        ("0 2 * * *", "@dayly", ":10:", "did you mean '@daily'?"),
        ("contains", "contans", ":14: task 'nightly-report', checks[1].contans", "did you mean 'contains'?"),
        ('"command"', '"comand"', ":15: task 'nightly-report', checks[2].type", "did you mean 'command'?"),
        ('type = "command"', 'tpye = "command"', ":15:", "did you mean 'type'?"),
        ('["pytest", "-q"]', '"pytest -q"', ":15:", "or use `shell`"),
        ('argv = ["pytest", "-q"], ', "", ":15:", "give either `argv`"),
        ('name = "tests"', 'name = "report"', ":15:", "give each its own `name`"),
        ("0.50", '"0.50"', ":11:", "expected a number, and found text in quotes"),
        ("0.50", "nan", ":11:", "expected a number"),
        ('name = "nightly-report"', "", ":4: task[1]", "`name` is missing"),
        ("output =", "ouput =", ":20: prices.local-model.ouput", "did you mean 'output'?"),
        ('"data-team"', '"data-team', "line 9", "not valid TOML"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_mistake_is_refused_with_its_place_and_what_was_meant(loaded, right, wrong, place, advice, line_end):
    with pytest.raises(ValueError, match=r"headway\.toml") as refusal:
        loaded(EXAMPLE.replace(right, wrong).replace("\n", line_end))
    assert place in str(refusal.value)
    assert advice in str(refusal.value)


def test_two_tasks_cannot_share_a_name(loaded):
    with pytest.raises(ValueError, match=r":4: .*two tasks are called 'a'"):
        loaded('[[task]]\nname = "a"\n[[task]]\nname = "a"\n')


def test_version_follows_meaning_and_only_the_edited_definition(loaded):
    def versions(text):
        return [check.hash for check in loaded(text).tasks[0].checks]

    original = versions(EXAMPLE)
    assert versions(EXAMPLE.replace('"5m"', "300").replace('"Total"', '["Total"]')) == original
    edited = versions(EXAMPLE.replace("Total", "Sum"))
    assert (edited[0] != original[0], edited[1] == original[1]) == (True, True)


def test_relative_folder_starts_at_the_file(loaded, tmp_path):
    assert loaded('[[task]]\nname = "a"\nfolder = "work/"').tasks[0].folder == str(tmp_path / "work")


def test_file_in_the_current_folder_is_never_read(tmp_path, monkeypatch):
    (tmp_path / "headway.toml").write_text(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HEADWAY_CONFIG", raising=False)
    assert default_path().parent != tmp_path
    assert load_or_default() == Config()


def test_named_file_must_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_CONFIG", str(tmp_path / "absent.toml"))
    with pytest.raises(ValueError, match=r"absent\.toml: No such file"):
        load_or_default()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('owner = ""', "owner: this must not be empty"),
        (f'owner = "{"x" * 201}"', "owner: expected at most 200 characters"),
        ("window_steps = 0", "window_steps: expected a whole number of at least 1"),
        ("spend_without_progress_usd = 0", "spend_without_progress_usd: expected a number above 0"),
        ("recovery = { attempts = 11 }", "recovery.attempts: expected a whole number of at most 10"),
        ('progress = [{ type = "milestones", steps = [] }]', "steps: this must not be empty"),
        ("checks = [" + '{ type = "git" },' * 25 + "]", "checks: expected at most 24 items"),
    ],
)
def test_value_out_of_bounds_is_refused_in_plain_words(loaded, line, message):
    with pytest.raises(ValueError, match=f":3: task 'a', .*{message}"):
        loaded(f'[[task]]\nname = "a"\n{line}\n')


def test_hashes_that_are_stored_in_events_do_not_change(loaded):
    (task,) = loaded(EXAMPLE.replace("~/reports", "/reports")).tasks
    assert [each.hash for each in (task, *task.checks, *task.progress)] == [
        "2587247db9a7",
        "c1f2ff99e676",
        "1f129a902a70",
        "ccbbbf7279cc",
        "5917ac99a84d",
    ]
