"""Codex: its rollouts and its telemetry."""

RUNTIME = "codex"
RESUME = ("codex", "resume")
ARCHIVE = "archived_sessions"
SUFFIXES = (".jsonl", ".jsonl.zst")
