"""Codex: its rollouts and its telemetry."""

RUNTIME = "codex"
ARCHIVE = "archived_sessions"
SUFFIXES = (".jsonl", ".jsonl.zst")
