"""Diagnose each runtime: its logs, what is seen of it, and where its hooks report to."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from headway.client import home
from headway.engine.explain import counted, listing
from headway.install import InstallError
from headway.install.commands import ServerOptions, is_same_folder
from headway.model.time import duration_text
from headway.reading import RECENT_S
from headway.runtimes.api import Runtime
from headway.runtimes.capabilities import Finding, HasDiagnosis, HasHooks
from headway.runtimes.coverage import FEATURES, Coverage, Support, coverage_of, title_of
from headway.runtimes.registry import describe_error, load_runtimes

_LEADS = {"yes": "Seen", "hooks": "Needs hooks", "partly": "Partly seen", "no": "Not seen"}


def check_runtime(runtime: Runtime, last_seen: dict[str, datetime], options: ServerOptions | None) -> Iterator[Finding]:
    """`options` are those of the server that its hooks should report to, if that is this account's."""
    folders = runtime.folders()
    if not (present := [folder for folder in folders if folder.is_dir()]) and not last_seen:
        yield Finding(runtime.name, "absent", f"No logs: {folders[0]} does not exist.")
        return
    recent = list[Path]()
    try:
        recent += runtime.log_paths(time.time() - RECENT_S)
        setup, has_hooks = _check_setup(runtime, last_seen, options)
    except Exception as error:
        cause = str(error) if isinstance(error, InstallError) else describe_error(runtime, error)
        setup, has_hooks = [Finding(runtime.name, "broken", f"It could not be examined: {cause}.")], False
    activity = [f"{counted(len(set(recent)), 'recent log')} in {folder}." for folder in present[:1]]
    yield Finding(runtime.name, "ok", " ".join([*activity, *[last_events(last_seen)] * bool(last_seen)]))
    if coverage := coverage_of(runtime):
        lowered = {field: Support(level) for each in setup for field, level in each.lowers.items()}
        yield from _describe_coverage(runtime.name, replace(coverage, **lowered), has_hooks)
    yield from setup


def _check_setup(
    runtime: Runtime, last_seen: dict[str, datetime], options: ServerOptions | None
) -> tuple[list[Finding], bool]:
    """Return the runtime's own findings, and whether it has hooks that report to this server."""
    findings = list(runtime.diagnose(last_seen)) if isinstance(runtime, HasDiagnosis) else []
    connect = f"headway connect {runtime.name}"
    if not isinstance(runtime, HasHooks) or not (undo := runtime.hook_installer().plan_disconnect()).is_needed:
        return findings, False
    folders = runtime.hook_installer().data_folders() or {Path(home.default_folder())}
    elsewhere = sorted(each for each in folders if options and not is_same_folder(each, options.data))
    if elsewhere and not _hooks_reported_since(undo.path, last_seen):
        # A runtime does not know which server is meant, so its own word on the hooks would mislead.
        others = [each for each in findings if each.hooks_work is None]
        detail = f"Hooks report to another data folder, {elsewhere[0]}, and not to this one."
        return [*others, Finding(runtime.name, "blind", detail, connect, hooks_work=False)], False
    # Hooks that are installed may still be disabled, untrusted or silent.
    return findings, all(each.hooks_work is not False for each in findings)


def _hooks_reported_since(settings: Path, last_seen: dict[str, datetime]) -> bool:
    """Return whether hooks got here since they were last edited. An agent's own environment can send them here."""
    edited_at = settings.stat().st_mtime
    return any(at.timestamp() > edited_at for source, at in last_seen.items() if source.endswith("/hook"))


def _describe_coverage(name: str, coverage: Coverage, has_hooks: bool) -> Iterator[Finding]:
    by_level: dict[str, list[str]] = {}
    for field, words in FEATURES.items():
        support: Support = getattr(coverage, field)
        level = "yes" if support.level == "hooks" and has_hooks else support.level
        by_level.setdefault(level, []).append(f"{words} ({support.note})" if support.note and level != "yes" else words)
    for each, lead in _LEADS.items():
        if each in by_level:
            yield Finding(name, "ok" if each == "yes" else "limit", f"{lead}: {', '.join(by_level[each])}.")


def split_absent(findings: Sequence[Finding]) -> tuple[list[Finding], list[tuple[Runtime, Finding]]]:
    """Return the findings without those of the runtimes that are not used here, and those runtimes with theirs."""
    in_use = {each.subject for each in findings if each.status != "absent"}
    unused = {runtime.name: runtime for runtime in load_runtimes()[0] if runtime.name not in in_use}
    absent = [(unused[each.subject], each) for each in findings if each.subject in unused]
    return [each for each in findings if each.subject not in unused], absent


def condensed(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings with one in the place of all the absent runtimes."""
    present, absent = split_absent(findings)
    if absent:
        places = ", ".join(f"{title_of(runtime)} ({_from_home(runtime.folders()[0])})" for runtime, _ in absent)
        at = sum(each.subject not in ("other senders", "problems") for each in present)
        present.insert(at, Finding("other runtimes", "absent", f"No logs of {places}."))
    return present


def _from_home(folder: Path) -> Path:
    return "~" / folder.relative_to(Path.home()) if folder.is_relative_to(Path.home()) else folder


def last_events(last_seen: dict[str, datetime]) -> str:
    latest_first = sorted(last_seen, key=last_seen.__getitem__, reverse=True)
    return f"Last event: {listing([f'{source} {age(last_seen[source])} ago' for source in latest_first])}."


def age(at: datetime) -> str:
    return duration_text(time.time() - at.timestamp())
