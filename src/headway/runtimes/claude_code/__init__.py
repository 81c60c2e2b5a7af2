"""Claude Code: its transcripts, status files, telemetry and hooks."""
