"""`headway calibrate`: propose limits from past runs, as TOML."""

import sys
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated

import typer
from msgspec.structs import asdict, replace

from headway import api, calibration
from headway.calibration import Calibration, Group
from headway.cli.logs import later_events_note, reading_logs
from headway.cli.options import AsJson, Now, Paths, Since
from headway.cli.output import fail, finish, print_json, print_problems, report_error
from headway.engine.explain import counted
from headway.model.events import DEFAULT_WINDOW_S
from headway.model.parsing import quoted

DEFAULT_SINCE = "30d"
MAX_REFUSALS = 10

Rate = Annotated[
    str, typer.Option(metavar="RATE", help="The share of good runs that may reach a limit, such as 1% or 0.01.")
]


def calibrate(
    paths: Paths = None, false_alarm_rate: Rate = "5%", now: Now = None, since: Since = None, as_json: AsJson = False
) -> None:
    """Propose windows and spend limits from your good runs.

    It prints blocks for headway.toml. With no path, it reads the last 30 days of logs. Exits with 0 if it proposes
    any limits, 1 if there are too few good runs, and 2 on bad input.
    """
    rate = _parse_rate(false_alarm_rate)
    with reading_logs(paths, now, since if since or paths else DEFAULT_SINCE) as (reading, on_progress):
        runs = (run for judge in api.judges(reading, DEFAULT_WINDOW_S, on_progress) for run in judge.runs.values())
        result = replace(calibration.calibrate(runs, rate, reading.since), problems=reading.batch.problems)
    print_problems(result.problems)
    if as_json:
        print_json(result)
    else:
        # Write bytes, because TOML is UTF-8 whatever the terminal's encoding is.
        sys.stdout.buffer.write("".join(f"{line}\n" for line in _toml(result, rate)).encode())
        sys.stdout.buffer.flush()
        for refusal in _refusals(result, rate):
            report_error(refusal)
    if later := sum(event.observed_at > reading.now for event in reading.batch.events):
        report_error(later_events_note(later))
    finish(needs_attention=not result.proposed, problems=result.problems)


def _parse_rate(text: str) -> Fraction:
    number = text.strip()
    try:
        rate = Fraction(str(float(number.removesuffix("%")))) / (100 if number.endswith("%") else 1)
    except ValueError:
        rate = Fraction(0)
    if not 0 < rate < 1:
        fail(f"--false-alarm-rate: {quoted(text)} is not a share above 0 and below 100%; write it like 5% or 0.05")
    return rate


def _refusals(result: Calibration, rate: Fraction) -> Iterator[str]:
    for group in result.refused[:MAX_REFUSALS]:
        yield f"too few good runs for {group.name}: {_run_counts(group)}, and {rate * 100.0:g}% needs {group.needed:,}"
    if len(result.refused) > MAX_REFUSALS:
        yield f"... and for {len(result.refused) - MAX_REFUSALS:,} more; --json lists all"
    if result.proposed:
        return
    if not result.refused:
        yield f"no verified or finished runs among the {counted(result.left_out, 'run')} found"
    yield "name more logs, look further back with --since, or allow a higher --false-alarm-rate"


def _toml(result: Calibration, rate: Fraction) -> Iterator[str]:
    if not result.proposed:
        return
    yield f"# At most {rate * 100.0:g}% of good runs like these are expected to reach any of their task's limits."
    if result.left_out:
        yield f"# Left out: {counted(result.left_out, 'run')} not known to have ended well."
    for group in result.proposed:
        assert group.limits
        limits = {name: limit for name, limit in asdict(group.limits).items() if limit}
        minutes, seconds = divmod(window_s := limits.pop("window_s"), 60)
        match = ", ".join(f"{label} = {_toml_string(value)}" for label, value in group.match.items())
        yield f"\n# From {_run_counts(group)}."
        if group.finished:
            yield "# If any of the unchecked runs were stuck, these limits are too loose."
        if "spend_without_progress_tokens" in limits:
            yield "# Prices were unknown or zero, so spend is limited in tokens."
        yield f"[[task]]\nname = {_toml_string(group.name)}"
        yield f"match = {{ {match} }}" if match else "# These runs have no labels. Start them with this `task`."
        yield f'window = "{window_s}s"' if seconds else f'window = "{minutes}m"'
        yield from (f"{name} = {limit}" for name, limit in limits.items())


def _run_counts(group: Group) -> str:
    total = counted(group.verified + group.finished, "run")
    return f"{total} ({group.verified:,} verified, {group.finished:,} finished unchecked)"


def _toml_string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in escaped) + '"'
