"""`headway calibrate`"""

import sys
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated

import typer
from msgspec.structs import asdict, replace

from headway import api, calibration
from headway.calibration import Calibration, Group
from headway.cli.options import AsJson, Now, Since, fail, reading_logs
from headway.cli.output import BAD_INPUT, complain, print_json, print_problems
from headway.engine.explain import counted
from headway.model.events import DEFAULT_WINDOW_S
from headway.model.parsing import quoted

LOOK_BACK = "30d"
TOO_FEW_RUNS = 1
REFUSALS_SHOWN = 10

Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="Files, folders, .gz files, or - for standard input. With none, the last 30 days in the usual places.",
        show_default=False,
    ),
]
Rate = Annotated[
    str,
    typer.Option(
        "--false-alarm-rate", metavar="RATE", help="The share of good runs that may reach a limit, such as 1% or 0.01."
    ),
]


def calibrate(
    paths: Paths = None, false_alarm_rate: Rate = "5%", now: Now = None, since: Since = None, as_json: AsJson = False
) -> None:
    """Propose windows and spend limits from your own good runs, as blocks for headway.toml.

    Exits with 0 if it proposes any, 1 if there are too few good runs, and 2 on bad input.
    """
    rate = _rate(false_alarm_rate)
    with reading_logs(paths, now, since if since or paths else LOOK_BACK) as (reading, on_progress):
        runs = (run for judge in api.judges(reading, DEFAULT_WINDOW_S, on_progress) for run in judge.runs.values())
        found = replace(calibration.calibrate(runs, rate, reading.since), problems=reading.batch.problems)
    print_problems(found.problems)
    if as_json:
        print_json(found)
    else:
        # TOML is UTF-8, whatever the terminal is.
        sys.stdout.buffer.write("".join(f"{line}\n" for line in _toml(found)).encode())
        sys.stdout.buffer.flush()
        for refusal in _refusals(found):
            complain(refusal)
    if later := sum(event.observed_at > reading.now for event in reading.batch.events):
        complain(f"left out {counted(later, 'event')} from after the time of judging; `--now last` takes in all")
    raise typer.Exit(BAD_INPUT if found.problems else 0 if found.proposed else TOO_FEW_RUNS)


def _rate(text: str) -> Fraction:
    number = text.strip()
    try:
        rate = Fraction(str(float(number.removesuffix("%")))) / (100 if number.endswith("%") else 1)
    except ValueError:
        rate = Fraction(0)
    if not 0 < rate < 1:
        fail(f"--false-alarm-rate: {quoted(text)} is not a share above 0 and below 100%; write it like 5% or 0.05")
    return rate


def _refusals(found: Calibration) -> Iterator[str]:
    for group in found.refused[:REFUSALS_SHOWN]:
        yield f"too few good runs of {group.name}: {_tally(group)}, and {_percent(found)} needs {group.needed:,}"
    if len(found.refused) > REFUSALS_SHOWN:
        yield f"... and of {len(found.refused) - REFUSALS_SHOWN:,} more; --json lists all"
    if found.proposed:
        return
    if not found.refused:
        yield f"no verified or finished runs among the {counted(found.left_out, 'run')} found"
    yield "name more logs, look further back with --since, or allow a higher --false-alarm-rate"


def _toml(found: Calibration) -> Iterator[str]:
    if not found.proposed:
        return
    yield f"# Of good runs like these, {_percent(found)} at most can be expected to reach any of their task's limits."
    if found.left_out:
        yield f"# Left out: {counted(found.left_out, 'run')} not known to have ended well."
    for group in found.proposed:
        assert group.limits
        limits = {name: limit for name, limit in asdict(group.limits).items() if limit}
        minutes, seconds = divmod(window_s := limits.pop("window_s"), 60)
        match = ", ".join(f"{label} = {_string(value)}" for label, value in group.match.items())
        yield ""
        yield f"# From {_tally(group)}."
        if group.finished:
            yield "# Nothing checked the merely finished ones. Any that were stuck make these limits too loose."
        if "spend_without_progress_tokens" in limits:
            yield "# Prices were unknown or zero, so spend is limited in tokens."
        yield "[[task]]"
        yield f"name = {_string(group.name)}"
        yield (
            f"match = {{ {match} }}" if match else "# These runs have no labels to match: start them with this `task`."
        )
        yield f'window = "{window_s}s"' if seconds else f'window = "{minutes}m"'
        yield from (f"{name} = {limit}" for name, limit in limits.items())


def _tally(group: Group) -> str:
    total = counted(group.verified + group.finished, "run")
    return f"{total} ({group.verified:,} verified, {group.finished:,} merely finished)"


def _percent(found: Calibration) -> str:
    return f"{found.false_alarm_rate * 100:g}%"


def _string(text: str) -> str:
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    if character.isprintable():
        return character
    return f"\\u{ord(character):04X}" if character <= "\uffff" else f"\\U{ord(character):08X}"
