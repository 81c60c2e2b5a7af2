"""OpenClaw: its sessions, its gateway and its cron jobs."""

RUNTIME = "openclaw"
SOURCE = "openclaw/store"
