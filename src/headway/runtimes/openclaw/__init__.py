"""OpenClaw: its sessions, its gateway and its cron jobs."""

RUNTIME = "openclaw"
SOURCE = "openclaw/store"
OPEN_SESSION = ("openclaw", "tui", "--session")
JOB_HISTORY = ("openclaw", "cron", "runs", "--id")
