"""Codex: its rollouts and its telemetry."""

RUNTIME = "codex"
