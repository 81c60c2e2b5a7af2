"""Link each firing of OpenClaw's cron jobs to its run, and report the slots that had none."""

from bisect import bisect_left
from collections.abc import Iterable
from math import inf
from operator import attrgetter

from headway.model import events as ev
from headway.model.records import Terminal
from headway.runtimes.api import BatchBuilder
from headway.runtimes.openclaw import JOB_HISTORY, schedule
from headway.runtimes.openclaw.gateway import Gateway
from headway.runtimes.openclaw.run import TICK_S, OpenClawRun
from headway.runtimes.openclaw.session import heartbeat_job
from headway.runtimes.openclaw.state import RESULTS, Firing, Job, State
from headway.runtimes.resume import resume_command
from headway.runtimes.tail import seconds

GRACE_S = 600.0
# A job can be queued behind another that is still running.
QUEUED_AT_MOST_S = 3600.0
SESSION_OPENS_WITHIN_S = 60.0
DAY_S = 24 * 3600.0
REMINDS_FOR_DAYS = 7

_began_at = attrgetter("began_at")


class Cron:
    def __init__(self, batch: BatchBuilder) -> None:
        self.jobs: dict[str, Job] = {}
        self.placeholders: dict[str, OpenClawRun] = {}
        """By firing, a run for each one that is under way and has no transcript yet."""
        self._batch = batch
        self._unlinked: dict[str, Firing] = {}
        self._finished: set[str] = set()
        self._defined: dict[str, tuple[object, ev.Instant]] = {}
        self._fired_at: dict[str, ev.Instant] = {}
        self._due: dict[str, ev.Instant] = {}
        self._reported: dict[str, ev.Instant] = {}

    def name_of(self, job_id: str) -> str | None:
        return _name(self.jobs[job_id]) if job_id in self.jobs else None

    def update(self, state: State) -> None:
        self.jobs = state.jobs
        for firing in state.firings:
            self._fired_at[firing.job_id] = max(firing.at, self._fired_at.get(firing.job_id, 0.0))
        self._finished &= {firing.id for firing in state.firings}
        self._unlinked |= {firing.id: firing for firing in state.firings if firing.id not in self._finished}
        self._due = {job.id: at for job in self.jobs.values() if (at := self._due_at(job))}

    def _due_at(self, job: Job) -> ev.Instant | None:
        # Slots from before a job was edited or switched on were never due.
        definition = (job.enabled, job.schedule)
        if job.id not in self._defined or self._defined[job.id][0] != definition:
            self._defined[job.id] = definition, job.updated_at or seconds(job.definition.get("createdAtMs")) or inf
        defined_at = self._defined[job.id][1]
        if not job.enabled or defined_at == inf:
            return seconds(job.state.get("nextRunAtMs")) if job.enabled else None
        last_at = seconds(job.state.get("lastRunAtMs"))
        ended_at = last_at and last_at + (seconds(job.state.get("lastDurationMs")) or 0.0)
        runs = (last_at, seconds(job.state.get("runningAtMs")), self._fired_at.get(job.id))
        return schedule.due_at(job, max(defined_at, ended_at or 0.0), max(filter(None, runs), default=None))

    def link(self, runs: Iterable[OpenClawRun], *, sees_all: bool, now: ev.Instant = -inf) -> None:
        """Link firings to runs. `sees_all` says that a firing with no run among `runs` has none anywhere."""
        if not self._unlinked:
            return
        by_job: dict[str | None, list[OpenClawRun]] = {}
        for each in sorted(runs, key=_began_at):
            by_job.setdefault(each.job_id, []).append(each)
        for firing in list(self._unlinked.values()):
            job = self.jobs.get(firing.job_id)
            candidates = by_job.get(_name(job) if job and job.kind == "heartbeat" else firing.job_id, ())
            first = bisect_left(candidates, firing.at, key=_began_at)
            run = next((run for run in candidates[first : first + 1] if run.began_at <= (firing.ended_at or inf)), None)
            if run:
                self._apply_firing(firing, run)
            elif sees_all:
                self._update_placeholder(firing, job, now)
            if firing.ended_at and (run or sees_all):
                self._finished.add(self._unlinked.pop(firing.id).id)
                self.placeholders.pop(firing.id, None)

    def _apply_firing(self, firing: Firing, run: OpenClawRun) -> None:
        self.placeholders.pop(firing.id, None)
        name = _placeholder_id(firing)
        # Decided by the times and not from memory, because a placeholder may date from before a restart.
        may_have_placeholder = firing.session or run.began_at >= firing.at + SESSION_OPENS_WITHIN_S
        if may_have_placeholder and name != run.id:
            run.join(at=run.began_at, alias=name, alias_operation=name)
        # "ok" only says that the turn is over. What the transcript shows of it stands.
        result = RESULTS.get(firing.status)
        if firing.ended_at and result == "failed":
            run.note_end(ev.Failed, firing.ended_at, f"cron recorded it as {firing.status}")
        elif firing.ended_at and result == "cancelled" and run.is_working:
            run.note_end(ev.Cancelled, firing.ended_at, "aborted")

    def _update_placeholder(self, firing: Firing, job: Job | None, now: ev.Instant) -> None:
        """Make a run for a firing with no transcript: it runs a command, or has not got as far as the model."""
        result, at = RESULTS.get(firing.status), firing.ended_at
        needs_model = job is None or job.kind == "agentTurn"
        if firing.id not in self.placeholders:
            if at is None and not firing.session and now < firing.at + SESSION_OPENS_WITHIN_S:
                return
            # A transcript is pruned long before its firing, and a heartbeat is skipped whenever its agent is busy.
            if (result == "done" and needs_model) or (firing.status == "skipped" and not (job and needs_model)):
                return
            id, name = _placeholder_id(firing), _name(job) if job else firing.name or firing.job_id
            self.placeholders[firing.id] = self._start(id, firing.job_id, name, firing.agent, firing.at)
        run = self.placeholders[firing.id]
        if at is None:
            return
        at = max(at, firing.at + TICK_S)
        if result == "failed":
            run.fail(at=at, note=True, reason=f"cron recorded it as {firing.status}")
        elif firing.status == "skipped" and needs_model:
            run.mark(ev.SlotMissed, at=at, note=True)
        else:
            run.end(ev.ClaimedDone if result == "done" else ev.Cancelled, at=at, note=True)

    def _start(self, name: str, job_id: str, job: str, agent: str | None, at: ev.Instant) -> OpenClawRun:
        run = OpenClawRun(self._batch, name, name, at)
        run.start(agent=agent or "main", job=job, unattended=True)
        self._batch.terminals[name] = Terminal(job, resume=resume_command(JOB_HISTORY, job_id))
        return run

    def find_missed(self, gateway: Gateway, now: ev.Instant) -> bool:
        """Report the missed slots, and return whether any job has a slot due."""
        running = {job.id: at for job in self.jobs.values() if (at := seconds(job.state.get("runningAtMs")))}
        for id, first in self._due.items():
            job = self.jobs[id]
            grace_s = GRACE_S + (QUEUED_AT_MOST_S if running else 0.0)
            # A job that is still running has missed nothing, nor has a built-in job of a gateway that was stopped.
            excused = now < running.get(id, -inf) + DAY_S or (job.is_built_in and gateway.was_stopped)
            if excused or now < max(first + grace_s, gateway.resumed_at + GRACE_S):
                continue
            slot = _slot_to_report(job, first, now - GRACE_S)
            if self._reported.get(id) != slot:
                self._reported[id] = slot
                self._start(f"{id}@{slot:.0f}", id, _name(job), job.agent, slot + GRACE_S).mark(ev.SlotMissed)
        return bool(self._due)


def _slot_to_report(job: Job, first: ev.Instant, latest: ev.Instant) -> ev.Instant:
    """Return the first missed slot, and then a new one each day for a week, as the last leaves attention."""
    for days in range(min(int((latest - first) // DAY_S), REMINDS_FOR_DAYS), 0, -1):
        slot = schedule.slot_from(job, first, first + days * DAY_S)
        if slot and slot <= latest:
            return slot
    return first


def _name(job: Job) -> str:
    return heartbeat_job(job.agent) if job.kind == "heartbeat" else job.name


def _placeholder_id(firing: Firing) -> str:
    return firing.session or firing.id
