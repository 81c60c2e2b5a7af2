"""Print what a change of configuration would alter."""

from rich.console import Console

from headway.cli.output import clock_time, indented, plain
from headway.config.review import Comparison, Side
from headway.engine.explain import counted, short_id, state_text

CHANGES_SHOWN = 50


def print_comparison(out: Console, comparison: Comparison, *, everything: bool) -> None:
    changes = comparison.changes
    indented(out, plain(f"{len(changes):,} of {counted(comparison.compared, 'run')} would be judged differently."), 0)
    shown = changes if everything else changes[:CHANGES_SHOWN]
    for change in shown:
        out.print()
        indented(out, plain(f"{short_id(change.run)}  {change.agent}", "bold"), 0)
        indented(out, plain(f"old: {_in_words(change.old)}"), 2)
        indented(out, plain(f"new: {_in_words(change.new)}"), 2)
    if len(changes) > len(shown):
        out.print(plain(f"\n... and {len(changes) - len(shown):,} more; --all lists them.", "dim"))


def _in_words(side: Side) -> str:
    words = [f"{state_text(side.state)} / {side.reason}", *map(state_text, side.findings)]
    for alarm in side.alarms:
        when = f"{clock_time(alarm.at)} (call {alarm.steps:,})"
        words.append(
            f"since {when}" if alarm.reason == side.reason else f"was {alarm.state} / {alarm.reason} at {when}"
        )
    return "; ".join(words) + (f"; under the task {side.task}" if side.task else "")
