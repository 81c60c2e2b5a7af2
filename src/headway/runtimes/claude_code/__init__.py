"""Claude Code: its transcripts, status files, telemetry and hooks."""

RUNTIME = "claude-code"
