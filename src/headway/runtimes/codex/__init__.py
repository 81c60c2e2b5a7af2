"""Codex: its rollouts and its telemetry."""

RUNTIME = "codex"
RESUME = ("codex", "resume")
