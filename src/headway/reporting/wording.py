"""Put a report's figures into words, the same in a terminal, on the History page and in the digest."""

from collections.abc import Iterator

from headway.engine.explain import cost_text, counted, dollars, receipt_beside, state_text
from headway.model.period_report import Highlight, PeriodReport, Receipts, Regression, Totals
from headway.model.records import RunRecord
from headway.model.time import duration_text
from headway.model.verdicts import TROUBLED

WENT_WRONG = TROUBLED - {"uncertain"}
GROUP_HEADINGS = ("Runs", "Cost", "Verified", "Went wrong", "Per verified", "No progress", "Waiting")

_CAUSES = {
    "false_claim": "false claim",
    "stuck": "stalled",
    "tests_failed": "tests failed",
    "longest_wait": "longest wait",
    "highest_cost": "highest cost",
}
_TESTS = {"passed": "passed", "failed": "failed", "stale": "were stale", "unclear": "were unclear"}


def hours(seconds: float) -> str:
    """Format a sum of durations. It can exceed its period, so days would mislead."""
    whole, minutes = divmod(round(seconds) // 60, 60)
    return duration_text(seconds) if whole < 24 else f"{whole:,}h" + (f" {minutes}m" if minutes else "")


def states_text(totals: Totals) -> str:
    return ", ".join(f"{runs:,} {state_text(state)}" for state, runs in totals.states.items())


def receipts_text(receipts: Receipts) -> str:
    """Return counts such as "12 edited, 5 committed; tests passed in 7, failed in 1"."""
    did = {"edited": receipts.edited, "committed": receipts.committed, "pushed": receipts.pushed}
    acts = [f"{runs:,} {word}" for word, runs in (did | {"asked a question": receipts.asks}).items() if runs]
    tested = {str(state): runs for state, runs in receipts.tests.items()}
    tests = [f"{words} in {tested[state]:,}" for state, words in _TESTS.items() if state in tested]
    return f"{', '.join(acts) or 'none edited'}; " + (f"tests {', '.join(tests)}" if tests else "none ran tests")


def cost_figure(totals: Totals) -> str:
    return "unknown" if totals.cost_usd is None else cost_text(totals.cost_usd, totals.unpriced_requests)


def cost_notes(totals: Totals) -> Iterator[str]:
    """Yield what the cost leaves out."""
    if unpriced := totals.unpriced_requests:
        yield f"{counted(unpriced, 'request')} {'has' if unpriced == 1 else 'have'} no known price"
    if totals.runs_without_usage:
        yield f"{counted(totals.runs_without_usage, 'run')} reported no usage"
    if totals.earlier_cost_usd:
        yield f"these runs had spent {dollars(totals.earlier_cost_usd)} before"


def per_verified_figure(totals: Totals) -> str:
    if totals.cost_per_verified_usd is None:
        return "unknown" if "verified" in totals.states else "none verified"
    return cost_text(totals.cost_per_verified_usd, totals.cost_per_verified_is_partial)


def without_progress_figure(totals: Totals) -> str:
    if (usd := totals.cost_without_progress_usd) is None:
        return "unknown"
    return cost_text(usd, totals.unpriced_requests) if usd else dollars(0)


def waiting_notes(totals: Totals) -> Iterator[str]:
    if totals.waiting_after_questions_s >= 1:
        part = hours(totals.waiting_after_questions_s)
        yield f"{'all' if part == hours(totals.waiting_s) else part} of it after a closing question"
    if totals.unanswered_waits:
        yield f"leaves out {counted(totals.unanswered_waits, 'wait')} that nobody came back to"


def group_cells(totals: Totals) -> list[str]:
    """Return a row of the table that has `GROUP_HEADINGS`."""
    went_wrong = sum(totals.states.get(state, 0) for state in WENT_WRONG)
    return [
        f"{totals.runs:,}",
        cost_figure(totals),
        *(f"{runs:,}" if runs else "-" for runs in (totals.states.get("verified"), went_wrong)),
        per_verified_figure(totals) if "verified" in totals.states else "-",
        without_progress_figure(totals) if totals.cost_without_progress_usd else "-",
        hours(totals.waiting_s) if totals.waiting_s else "-",
    ]


def headline(totals: Totals, period: str) -> list[str]:
    """Return a few sentences: the runs, and then whatever is known of their cost and their waits."""
    states = states_text(totals)
    lines = [f"{counted(totals.runs, 'run')} {period}: {states}." if states else f"No runs {period}."]
    if totals.cost_usd or totals.unpriced_requests:
        parts = [f"Cost: {cost_figure(totals)}"]
        parts += [f"{per_verified_figure(totals)} for each verified outcome"] if totals.cost_per_verified_usd else []
        parts += [f"{without_progress_figure(totals)} without progress"] if totals.cost_without_progress_usd else []
        parts += [next(cost_notes(totals))] if totals.unpriced_requests else []
        lines.append("; ".join(parts) + ".")
    if totals.waiting_s >= 1:
        lines.append(f"Waited on a person: {hours(totals.waiting_s)}.")
    return lines


def story(run: RunRecord) -> str:
    """Return why the run has its verdict and, once it has stopped, what it did."""
    receipt = None if run.state in ("working", "waiting") else receipt_beside(run)
    return f"{run.why} {receipt}" if receipt else run.why


def highlight_label(highlight: Highlight) -> str | None:
    """Return why a run is worth a look, unless its state says so."""
    return None if highlight.run.state in WENT_WRONG else _CAUSES.get(highlight.cause)


def regression_text(regression: Regression) -> str:
    """Return what got worse, to follow the task's name."""
    earlier, latest = regression.runs_before, regression.runs_after
    if regression.measure == "success":
        return (
            f"succeeded in {round(regression.after * latest)} of its last {latest} runs,"
            f" against {round(regression.before * earlier)} of the {earlier} before"
        )
    verb, text = ("took", duration_text) if regression.measure == "duration" else ("cost", dollars)
    return (
        f"{verb} a median of {text(regression.after)} in its last {latest} successful runs,"
        f" against {text(regression.before)} in the {earlier} before"
    )


def caveats(report: PeriodReport) -> Iterator[str]:
    """Yield the reasons why the figures may be too low."""
    if report.is_catching_up:
        yield "The server is still reading earlier logs and events, so runs may be missing."
    if report.kept_since:
        kept = duration_text((report.until - report.kept_since).total_seconds())
        lead = f"The server keeps only the last {kept} of this" if report.kept_since < report.until else None
        yield f"{lead or 'This is older than what the server keeps'} (its retention), so runs may be missing."
    if report.watched_since:
        yield (
            f"The server first ran on {report.watched_since:%Y-%m-%d}, and read only the logs of the day before,"
            " so earlier runs may be missing."
        )
    if report.uncounted_operations:
        yield f"Still counting {counted(report.uncounted_operations, 'operation')} from before the upgrade."
